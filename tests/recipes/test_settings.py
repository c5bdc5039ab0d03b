import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from padtf.errors import ArtifactError, ConfigurationError
from padtf.jobs.train import merge_settings, resolve_recipe
from padtf.recipes import RECIPES, configure_recipe, load_recipe
from padtf.recipes.patch_shuffle import PatchShuffle
from padtf.recipes.settings import serialize_settings
from padtf.runs.run import Run
from tests.helpers import LEGACY_FIXTURES


def resolve_settings(name, *assignments, **options):
    return resolve_recipe(name, None, merge_settings(options, assignments))


@pytest.mark.parametrize(
    ("assignment", "key", "value"),
    [
        ("rate=1e-4", "rate", 1e-4),
        ("rate = .5", "rate", 0.5),
        ("rate=1", "rate", 1.0),
        ("batch=8", "batch", 8),
        ("simulate=false", "simulate", False),
        ("freeze-early=False", "freeze_early", False),
        ("stitch=none", "stitch", "none"),
        ("steps=None", "steps", None),
        ("epochs=5", "steps", None),
        ("freeze_early=false", "freeze_early", False),
    ],
)
def test_assignment_is_converted_to_field_type(assignment, key, value):
    actual = getattr(resolve_settings("mobile", assignment), key)
    assert (actual, type(actual)) == (value, type(value))


@pytest.mark.parametrize(
    ("recipe", "assignments", "cause"),
    [
        ("mobile", "rat=1", "no setting 'rat': choose from backbone, stitch, epochs, steps, batch, rate"),
        ("mobile", "name=spmt", "no setting 'name'"),
        ("mobile", "rate", "KEY=VALUE"),
        ("mobile", "rate=1 rate=2", "given twice"),
        ("mobile", "freeze-early=true freeze_early=false", "given twice"),
        ("mobile", "rate=fast", "Expected `float`"),
        ("mobile", "rate=", "Expected `float`"),
        ("mobile", "rate=nan", "finite"),
        ("mobile", "rate=0", "above 0"),
        ("mobile", "batch=8.5", "Expected `int`"),
        ("mobile", "batch=0", "at least 1"),
        ("mobile", "simulate=no", "Expected `bool`"),
        ("mobile", "stitch=random", "stitch must be 'none'"),
        ("mobile", "update_fraction=-1", "at least 0"),
        ("mobile", "pretrained=false", "needs freeze_early=False"),
        ("mobile", "gentle=false", "no setting 'gentle'"),
        ("spmt", "texture=None", "needs --texture or --depth"),
        ("spmt", "crop=0", "at least 0.5"),
    ],
)
def test_invalid_assignment_raises_with_cause(recipe, assignments, cause):
    with pytest.raises(ConfigurationError, match=cause):
        resolve_settings(recipe, *assignments.split())


def test_keyword_settings_are_converted_and_validated():
    recipe = resolve_settings("mobile", freeze_early=False, rate=np.float64(0.5), batch=np.int64(8), epochs=None)
    assert recipe == configure_recipe("mobile", freeze_early=False, rate=0.5, batch=8)
    assert resolve_settings("tfbd", depth="raw", landmarks=Path("68.dat")).landmarks == "68.dat"
    for invalid_options in ({"batch": [8]}, {"rate": print}):
        with pytest.raises(ConfigurationError, match="cannot be"):
            resolve_settings("mobile", **invalid_options)


def test_plugin_settings_round_trip_through_json(monkeypatch):
    @dataclass(frozen=True)
    class WideRecipe(PatchShuffle):
        margin: float = 0.1
        widths: tuple[int, ...] = (8,)

    monkeypatch.setattr(RECIPES, "_added", {})
    recipe = resolve_settings(WideRecipe("wide", rate=0.5), "margin=2", "widths=16,32")
    assert recipe == WideRecipe("wide", rate=0.5, margin=2.0, widths=(16, 32))
    assert configure_recipe(**json.loads(json.dumps(serialize_settings(recipe)))) == recipe


@pytest.mark.parametrize("name", RECIPES)
def test_builtin_recipe_round_trips_through_json(name):
    assert configure_recipe(**json.loads(json.dumps(serialize_settings(RECIPES[name])))) == RECIPES[name]


@pytest.mark.parametrize("change", [{"batch": "many"}, {"rate": None}, {"colour": 1}, {"backbone": 7}])
def test_load_recipe_validates_stored_settings(change):
    content = json.loads((LEGACY_FIXTURES / "mobile" / "run.json").read_text())
    content["settings"]["recipe"] |= change
    Path("run.json").write_text(json.dumps(content))
    with pytest.raises(ArtifactError, match=f"cannot be opened: .*{min(change)}"):
        load_recipe(Run(Path()))
