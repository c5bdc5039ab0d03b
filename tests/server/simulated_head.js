// Replaces the camera with a drawn head. It turns towards the arrow that the component displays, as in a mirror.
// Set `head.direction` to -1 to make it turn the wrong way, or to 0 to keep it still.

const REACTION_MS = 450;
window.head = { direction: 1, noseOffset: 0, tracks: [] };

function getArrowSide() {
  const root = document.querySelector("padtf-liveness").shadowRoot;
  const getCenter = (element) => { const { left, right } = element.getBoundingClientRect(); return (left + right) / 2; };
  const arrow = [...root.querySelectorAll(".symbol")].find((path) => getComputedStyle(path).visibility === "visible");
  return arrow ? Math.sign(Math.round((getCenter(arrow) - getCenter(root.querySelector("#oval"))) / 50)) : 0;
}

document.addEventListener("padtf-update", () => {
  const noseOffset = -20 * getArrowSide() * head.direction;
  setTimeout(() => { head.noseOffset = noseOffset; }, REACTION_MS);
});

navigator.mediaDevices.getUserMedia = async () => {
  const canvas = Object.assign(document.createElement("canvas"), { width: 320, height: 240 });
  const context = canvas.getContext("2d");
  const drawEllipse = (color, ...geometry) => {
    context.fillStyle = color;
    context.beginPath();
    context.ellipse(...geometry, 0, 0, 2 * Math.PI);
    context.fill();
  };
  setInterval(() => {
    drawEllipse("#789", 160, 120, 400, 400);
    drawEllipse("#dba", 160, 120, 55, 70);
    for (const x of [135, 185]) drawEllipse("#333", x, 100, 4, 4);
    drawEllipse("#d22", 160 + head.noseOffset, 130, 7, 7);
  }, 50);
  const stream = canvas.captureStream();
  head.tracks.push(...stream.getTracks());
  return stream;
};
