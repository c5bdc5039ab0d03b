// Keeps the keyboard focus on the page when the focused control is hidden or disabled.

const isAvailable = (element) => element.getClientRects().length > 0 && !element.matches(":disabled");

/** Moves a lost focus to the first available of `fallbacks`. It stays on `placeholder` only while there is none. */
export function preserveFocus(fallbacks, placeholder) {
  let focusedElement = null;
  document.addEventListener("focusin", ({ target }) => { focusedElement = target; });
  new MutationObserver(() => {
    if (!focusedElement || (isAvailable(focusedElement) && document.activeElement !== placeholder)) return;
    (fallbacks.find(isAvailable) ?? placeholder).focus({ preventScroll: true });
  }).observe(document.body, { subtree: true, attributeFilter: ["hidden", "disabled", "data-mode"] });
}
