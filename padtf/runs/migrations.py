"""Migrates the settings and weights of earlier run format versions in memory. The files are not modified."""

from __future__ import annotations

from typing import Any

import numpy as np

_SETTINGS_RENAMED_IN_VERSION_3 = {
    "gentle": "freeze_early",
    "objection": "face_against",
    "support": "face_for",
    "margin": "screen_margin",
}
_SVM_SETTINGS = frozenset({"texture", "depth", "crop", "landmarks"})


def migrate_recipe_settings(recipe: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the current equivalent of the `recipe` settings from a run.json of format `version`.

    In version 1, `mobile` scored the face at full size, had one fusion rule, and did not round its kernels.
    Before version 3, `round_kernels` and `pretrained` were not settings. Before version 4, `mobile` had the
    architecture that is now `mobile-context`, and `patch-shuffle` had no `regrade` augmentation.
    """
    if version == 1 and recipe["name"] == "mobile":
        recipe = recipe | {"objection": 0.25, "support": 0.0, "margin": 0.0, "face_size": 224, "round_kernels": False}
    if recipe.keys() >= _SVM_SETTINGS:  # up to 0.3.0, the crop was always coarse
        recipe = recipe | {"coarse": recipe.get("coarse", True)}
        if "wide_crop" not in recipe:  # up to 0.4.0, the texture method "spmt" was today's "paper"
            texture = "paper" if recipe["texture"] == "spmt" else recipe["texture"]
            recipe = recipe | {"texture": texture, "wide_crop": 6.0}
    if version < 3 and "backbone" in recipe:  # an interrupted run is resumed only if all of its settings are equal
        recipe = {"name": recipe["name"], "round_kernels": recipe["name"] == "mobile", "pretrained": True} | recipe
    if version < 4 and "binary_head" in recipe:
        recipe = recipe | {"regrade": recipe.get("regrade", False)}
    if "binary_head" in recipe:  # 0.4.0 lacked these settings
        recipe = {"open_photos": False, "threshold": "auto"} | recipe
    if version < 4 and recipe["name"] == "mobile":
        recipe = recipe | {"name": "mobile-context"}
    if recipe["name"] == "mobile" and "face_size" in recipe:  # 0.4.0, which had a face branch
        recipe = recipe | {"name": "mobile-two-branch"}
    if version < 3:
        recipe = {_SETTINGS_RENAMED_IN_VERSION_3.get(key, key): value for key, value in recipe.items()}
    return recipe


def migrate_weights(weights: dict[str, np.ndarray], version: int) -> dict[str, np.ndarray]:
    """Add the screen head that `mobile` lacked in version 1, as a copy of the face head: their minimum is unchanged."""
    face_head_names = [name for name in weights if version == 1 and name.startswith("face_head/")]
    return weights | {name.replace("face", "screen"): weights[name] for name in face_head_names}
