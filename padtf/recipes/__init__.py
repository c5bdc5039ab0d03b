"""The registry of recipes. A recipe is a training method, as a frozen dataclass of settings that its runs store."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from padtf.backbones import BACKBONES
from padtf.errors import ArtifactError, ConfigurationError, PadError
from padtf.recipes.settings import replace_settings
from padtf.registry import Registry

if TYPE_CHECKING:
    from padtf.recipes.base import Recipe, TrainedModel
    from padtf.runs.run import Run

DEFAULT_RECIPE = "patch-shuffle"
RECIPES: Registry[Recipe] = Registry(
    "recipe",
    "padtf.recipes",
    "fit",
    {
        "patch-shuffle": "padtf.recipes.patch_shuffle:PATCH_SHUFFLE",
        "deeppixbis": "padtf.recipes.patch_shuffle:DEEPPIXBIS",
        "mobile": "padtf.recipes.mobile:MOBILE",
        "mobile-context": "padtf.recipes.mobile.legacy:MOBILE_CONTEXT",
        "mobile-two-branch": "padtf.recipes.mobile.legacy:MOBILE_TWO_BRANCH",
        "ready": "padtf.recipes.ready.recipe:READY",
        "spmt": "padtf.recipes.svm.recipe:SPMT",
        "tfbd": "padtf.recipes.svm.recipe:TFBD",
        "stereo": "padtf.recipes.svm.recipe:STEREO",
    },
    unlisted=["mobile-context", "mobile-two-branch"],
)


def configure_recipe(name: str, **options: Any) -> Recipe:
    """Return the recipe that is registered as `name`, with the settings in `options` replaced."""
    recipe = RECIPES.get_required(name)
    if recipe.name != name:  # a run looks up its recipe by this name
        raise ConfigurationError(f"the recipe registered as '{name}' has name='{recipe.name}': the two must be equal")
    return replace_settings(recipe, options)


def register_recipe(recipe: Recipe) -> None:
    """Register `recipe`, so that this process can open its runs. They store all settings, so only its class matters."""
    if isinstance(recipe, type) or not hasattr(recipe, "name"):
        raise ConfigurationError(f"{recipe!r} is not a recipe: pass a recipe's name, or an instance of its class")
    if type(RECIPES.get(recipe.name)) is not type(recipe):
        RECIPES.add(recipe.name, recipe)


def get_plugin_origins(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the plug-in that provides the recipe or backbone in `settings`, by kind. Raise if a name is unknown."""
    for registry, name in _list_registry_entries(settings):
        registry.get_required(name)
    origins = {registry.kind: registry.get_origin(name) for registry, name in _list_registry_entries(settings)}
    return {kind: Path(origin).name for kind, origin in origins.items() if origin}


def load_recipe(run: Run) -> Recipe:
    """Rebuild the recipe of `run` from its stored settings. This never imports a plug-in file."""
    for registry, name in _list_registry_entries(run.settings["recipe"]):
        if name not in registry:
            origin = run.settings.get("plugins", {}).get(registry.kind, "a plug-in")
            raise ConfigurationError(
                f"the run {run.directory} needs the {registry.kind} '{name}' from {origin}: "
                "pass its file with --plugin, or install it"
            )
    try:
        return configure_recipe(**run.settings["recipe"])
    except PadError as error:
        raise ArtifactError(f"the run {run.directory} cannot be opened: {error}") from None


def load_model(run: Run) -> TrainedModel:
    return load_recipe(run).load(run.load_weights(), run.geometry)


def _list_registry_entries(settings: Mapping[str, Any]) -> list[tuple[Registry[Any], str]]:
    backbone = settings.get("backbone")
    return [(RECIPES, settings["name"]), *([(BACKBONES, backbone)] if isinstance(backbone, str) else [])]
