"""A recipe may set its threshold, and may train on dev if it returns held-out dev scores."""

import json
import logging

import numpy as np
import pytest

from padtf.errors import ConfigurationError, PadError
from padtf.evaluation.score_files import read_scores
from padtf.export.thresholds import ErrorRateTarget
from padtf.jobs.export import export
from padtf.jobs.train import train
from padtf.recipes import RECIPES
from padtf.runs.run import TRAINED_ON_DEV_NOTE, Run
from tests.jobs.stub_recipe import RECORDED_TRAININGS, STUB_THRESHOLD_NOTE, StubRecipe, get_held_out_scores


@pytest.fixture
def run_trainer(records):
    yield lambda **options: Run(train("sim", records=records.directory, **options)[0].directory)
    RECIPES._added.clear()


def test_recipe_threshold_applies_unless_target_is_set(run_trainer):
    eer_run, recipe_threshold_run = run_trainer(recipe=StubRecipe()), run_trainer(recipe=StubRecipe(threshold=0.125))
    assert "threshold_from" not in eer_run.result
    assert recipe_threshold_run.result["thresholds"] == {"frame": 0.125, "video": 0.125} != eer_run.result["thresholds"]
    assert (
        recipe_threshold_run.result["threshold_from"] == STUB_THRESHOLD_NOTE
        and STUB_THRESHOLD_NOTE in recipe_threshold_run.result["notes"]
    )
    assert ErrorRateTarget().get_run_thresholds(recipe_threshold_run, 5) == {"frame": 0.125, "video": 0.125}
    assert ErrorRateTarget().is_fixed_by_run(recipe_threshold_run) and not ErrorRateTarget().is_fixed_by_run(eer_run)
    assert not ErrorRateTarget(apcer=0.2).is_fixed_by_run(recipe_threshold_run) and not ErrorRateTarget(
        apcer=0.2
    ).describe_source(recipe_threshold_run)

    target_run = run_trainer(recipe=StubRecipe(threshold=0.125), target_bpcer=0.25)
    assert target_run.result["thresholds"]["frame"] == np.sort(target_run.dev.split_by_class()[1])[3]
    refitted = run_trainer(init=recipe_threshold_run.directory, threshold_only=True)
    assert refitted.result["thresholds"] == eer_run.result["thresholds"]
    assert STUB_THRESHOLD_NOTE not in target_run.result["notes"] + refitted.result["notes"]
    with pytest.raises(PadError, match="gave the threshold 3"):
        run_trainer(recipe=StubRecipe(threshold=3))


def test_threshold_only_ignores_select_dev_threshold(run_trainer, monkeypatch):
    eer_thresholds = run_trainer(recipe=StubRecipe()).result["thresholds"]
    monkeypatch.setattr(StubRecipe, "select_dev_threshold", lambda *_: (0.125, STUB_THRESHOLD_NOTE), raising=False)
    run = run_trainer(recipe=StubRecipe())
    assert run.result["thresholds"] == {"frame": 0.125, "video": 0.125} != eer_thresholds
    assert run_trainer(init=run.directory, threshold_only=True).result["thresholds"] == eer_thresholds


def test_train_rejects_tuple_from_fit(run_trainer, monkeypatch):
    monkeypatch.setattr(StubRecipe, "fit", lambda *_: ({"none": np.zeros(1)}, {}))
    with pytest.raises(ConfigurationError, match=r"returned tuple, expected .*: return Fitted\(weights, summary\)"):
        run_trainer(recipe=StubRecipe())


@pytest.mark.slow
def test_train_and_export_use_only_held_out_dev_scores(run_trainer, caplog):
    run = run_trainer(recipe=StubRecipe(threshold=0.125, learns_dev=True))
    scores = get_held_out_scores(RECORDED_TRAININGS[-1].dev)
    np.testing.assert_allclose(run.dev.score, scores)
    assert TRAINED_ON_DEV_NOTE in run.result["notes"]
    assert ErrorRateTarget(bpcer=0.25).is_fixed_by_run(run)
    assert ErrorRateTarget(bpcer=0.25).get_run_thresholds(run, 5)["frame"] == pytest.approx(
        np.sort(scores[scores > 0.9])[3]
    )

    caplog.clear()
    caplog.set_level(logging.INFO, "padtf")
    export_directory = export(run.directory, precision="float16")
    metadata = json.loads((export_directory / "model.json").read_text())
    assert metadata["thresholds"] == {"frame": 0.125, "video": 0.125}
    assert metadata["threshold_from"] == f"{STUB_THRESHOLD_NOTE} {TRAINED_ON_DEV_NOTE}"
    assert metadata["threshold_from"] in caplog.text
    assert (metadata["check"]["frames"], metadata["check"]["changed_verdicts"]) == (24, 0)
    np.testing.assert_allclose(read_scores(export_directory / "scores-dev.csv").score, scores)


def test_train_with_init_tracks_that_parent_trained_on_dev(run_trainer):
    run = run_trainer(recipe=StubRecipe(threshold=0.125, learns_dev=True))
    refitted = run_trainer(init=run.directory, threshold_only=True)
    np.testing.assert_allclose(refitted.dev.score, run.dev.score)
    assert refitted.result["trained_on_dev"] and 0.8 < refitted.result["thresholds"]["frame"] < 0.95
    assert any("trained on 24 of dev's files" in note for note in run_trainer(init=run.directory).result["notes"])
