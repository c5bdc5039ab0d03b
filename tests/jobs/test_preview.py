"""`preview` and its rendering of batches."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from padtf.jobs.prepare import prepare
from padtf.jobs.preview import preview
from padtf.recipes import RECIPES
from padtf.recipes.patch_shuffle import PatchShuffle
from padtf.simulate.simulator import KINDS
from padtf.training import batch_preview
from padtf.training.batch_preview import (
    ATTACK_COLOR,
    BONA_FIDE_COLOR,
    EXAMPLE_SPACING,
    IGNORED_COLOR,
    LABEL_BAR_WIDTH,
    MAX_EXAMPLES,
    TARGET_SPACING,
    TEXT_LINE_HEIGHT,
    build_sections,
    render_preview,
)
from tests.helpers import save_face


@dataclass(frozen=True)
class SolidColorRecipe(PatchShuffle):
    """Makes bona fide faces white and attacks black, so that the color of each patch is its expected label."""

    def augment(self, frame, seed):
        return frame | {"face": tf.ones_like(frame["face"]) * tf.cast(255 * frame["label"], tf.uint8)}


@pytest.fixture(autouse=True)
def weight_loading_guard(monkeypatch):
    for name in (
        "padtf.backbones.base.BackboneModel.load_pretrained",
        "padtf.recipes.mobile.recipe.get_teacher_logits",
    ):
        monkeypatch.setattr(name, lambda *_: pytest.fail("a preview needs no weights and no teacher"))
    monkeypatch.setattr(RECIPES, "_added", {})


@pytest.mark.slow
def test_preview_aligns_each_patch_with_its_label(records):
    file = preview("sim", records=records.directory, recipe=SolidColorRecipe("solid-color", "mobilenet-short"), batch=4)
    row = np.asarray(Image.open(file))[EXAMPLE_SPACING + 3 * TEXT_LINE_HEIGHT :][:224, EXAMPLE_SPACING:]
    bona_fide_fractions = []
    for tile in np.split(row, 4, axis=1):
        # There is no label bar, since this network has no image-level output.
        assert tile.shape[1] == 224 + TARGET_SPACING + 224 + EXAMPLE_SPACING
        face, labels = tile[8::16, 8:224:16], tile[8::16, 224 + TARGET_SPACING + 8 : -EXAMPLE_SPACING : 16]
        np.testing.assert_array_equal(labels, np.where(face == 255, BONA_FIDE_COLOR, ATTACK_COLOR))
        bona_fide_fractions.append((face == 255).mean())
    assert np.mean(bona_fide_fractions) == 0.5 and 0 < min(bona_fide_fractions) <= max(bona_fide_fractions) < 1


@pytest.mark.slow
def test_preview_renders_mobile_scenes_to_new_gitignored_file(records, cli, monkeypatch):
    rendered_sections = []

    def record_and_render(title, sections):
        rendered_sections.extend(sections)
        return render_preview(title, sections)

    monkeypatch.setattr(batch_preview, "render_preview", record_and_render)
    existing_path = Path("runs/previews/sim-mobile-001.png")
    existing_path.parent.mkdir(parents=True)
    existing_path.write_text("user content")
    command = ("preview", "--dataset", "sim", "--records", records.directory, "--recipe", "mobile")
    assert Path(cli(*command, "--set", "batch=4", "--set", "scene_size=64").out.strip()).name == "sim-mobile-002.png"
    assert [(section.title, len(section.tiles)) for section in rendered_sections] == [
        ("scene, 64x64 px; then 'scene', one label", 4),
    ]
    assert "already exists" in cli.fails(*command, "--out", existing_path)
    assert (existing_path.read_text(), Path("runs/previews/.gitignore").read_text()) == ("user content", "*\n")


def test_build_sections_grays_zero_weights_and_rescales_normalized_pixels():
    count = MAX_EXAMPLES + 1
    inputs = {"gray": np.tile(np.float32([-1, 1])[:, None], (count, 2, 1, 1)), "box": np.zeros((count, 4))}
    targets = {"label": np.ones(count), "label_weight": np.arange(count), "features": np.zeros((count, 2, 2, 5))}
    ((_, tiles),) = build_sections(inputs, targets, ["label", "features", "box"])
    assert (len(tiles), tiles[0].shape) == (MAX_EXAMPLES, (2, 2 + TARGET_SPACING + LABEL_BAR_WIDTH, 3))
    assert tiles[0][0, :2].tolist() == [[0] * 3, [255] * 3]
    assert [tuple(tile[0, -1]) for tile in tiles[:2]] == [IGNORED_COLOR, BONA_FIDE_COLOR]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--recipe", "spmt"), "spmt trains no network on batches"),
        (("--recipe", "ready"), "ready trains no network on batches"),
        (("--recipe", "mobile-context"), "cannot be trained further"),
        (("--out", "batch.jpg"), "must name a .png file"),
        (("--out", "gs://bucket/batch.png"), "must be a local"),
        (("--set", "color=red"), "color"),
        (("--seed", -1), "--seed must be"),
    ],
)
def test_preview_rejects_invalid_options_without_writing(records, cli, options, expected_message):
    assert expected_message in cli.fails("preview", "--dataset", "sim", "--records", records.directory, *options)
    assert list(Path().iterdir()) == []


def test_preview_rejects_unlabelled_dataset(cli):
    prepare("folder", save_face("kiosk/a.png", "live", 0).parent, unlabelled=True)
    assert "kiosk has no labels" in cli.fails("preview", "--dataset", "kiosk", "--recipe", "mobile")


@pytest.mark.slow
def test_preview_renders_one_row_for_each_simulated_kind(records, cli):
    file = preview("sim", records=records.directory, simulator=True)
    assert file == Path("runs/previews/sim-simulator-001.png")
    row_height = TEXT_LINE_HEIGHT + 224 + EXAMPLE_SPACING
    rows = np.asarray(Image.open(file))[EXAMPLE_SPACING + 2 * TEXT_LINE_HEIGHT :]
    assert len(rows) == len(KINDS) * row_height
    assert len({row[TEXT_LINE_HEIGHT:].tobytes() for row in np.split(rows, len(KINDS))}) == len(KINDS)
    assert "--simulator excludes" in cli.fails("preview", "--dataset", "sim", "--simulator", "--recipe", "mobile")
