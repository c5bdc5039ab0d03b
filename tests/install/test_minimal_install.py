"""A wheel without extras, in a fresh environment outside the checkout."""

import json
import os
import shlex
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import padtf
from padtf.backbones.siglip.checkpoint import get_checkpoint_path
from padtf.runs.ready import PRETRAINED_RUN_DIRECTORIES
from padtf.simulate.frames import simulate_frame
from tests.helpers import REPOSITORY, add_camera_motion, run_python, save_image, save_video

pytestmark = pytest.mark.slow

MAX_INSTALL_BYTES = 330 * 10**6


def compute_directory_size(directory):
    return sum(file.lstat().st_size for file in directory.rglob("*") if not file.is_dir())


class MinimalInstall:
    def __init__(self, directory):
        self.venv = directory / "an environment"
        run_python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", directory, REPOSITORY)
        (self.wheel,) = directory.glob("*.whl")
        run_python("-m", "venv", self.venv)
        empty_size = compute_directory_size(self.venv)
        self.run("python", "-m", "pip", "install", "--constraint", REPOSITORY / "requirements.txt", self.wheel)
        self.size = compute_directory_size(self.venv) - empty_size

    def run(self, program, *arguments, status=0):
        environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PADTF_DEBUG")}
        environment["XDG_CACHE_HOME"] = str(self.venv.parent / "cache")
        command = [self.venv / "bin" / program, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
        assert result.returncode == status, result.stderr
        return result


@pytest.fixture(scope="module")
def minimal_install(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the size limit and the directory layout are specific to Linux")
    return MinimalInstall(tmp_path_factory.mktemp("minimal"))


def test_install_is_under_size_limit_without_tensorflow_or_opencv(minimal_install):
    assert minimal_install.size <= MAX_INSTALL_BYTES
    program = "from importlib.util import find_spec as f; print([m for m in ('tensorflow', 'keras', 'cv2') if f(m)])"
    assert minimal_install.run("python", "-c", program).stdout == "[]\n"


def test_wheel_contains_every_package_file(minimal_install):
    def list_files(directory):
        relative_paths = (file.relative_to(directory) for file in directory.rglob("*") if file.is_file())
        return {
            str(file)
            for file in relative_paths
            if not any(part.startswith((".", "__pycache__")) for part in file.parts)
        }

    (installed,) = minimal_install.venv.glob("lib/*/site-packages/padtf")
    assert list_files(installed) == list_files(REPOSITORY / "padtf")


def test_predict_classifies_bytes(minimal_install, exported):
    upload = exported / "golden" / "live.png"
    program = "import padtf, sys; print(padtf.load(sys.argv[1]).predict(open(sys.argv[2], 'rb').read()).to_json())"
    actual = json.loads(minimal_install.run("python", "-c", program, exported, upload).stdout)
    expected = padtf.load(exported).predict(upload)
    assert expected.score is not None
    assert (actual["verdict"], actual["score"]) == (expected.verdict, pytest.approx(expected.score, abs=1e-3))


@pytest.mark.parametrize("name", PRETRAINED_RUN_DIRECTORIES)
def test_pretrained_model_predicts_and_exports_offline(minimal_install, name, monkeypatch):
    image_path = save_image("selfie.png", simulate_frame("live", 0, (640, 480)))
    expected_score = pytest.approx(padtf.load(name).predict(image_path).score, rel=1e-3)
    monkeypatch.setenv("PADTF_SIGLIP", str(get_checkpoint_path()) if name == "ready" else "missing")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    output = minimal_install.run("padtf", "predict", "--model", name, image_path, "--json").stdout
    assert json.loads(output)["score"] == expected_score
    for options, suffix, expected_size in (((), "", None), (("--frame", "640x480"), "-640x480", (640, 480))):
        assert minimal_install.run("padtf", "export", name, *options).stdout == f"exports/{name}{suffix}\n"
        model = padtf.load(f"exports/{name}{suffix}")
        assert (model.frame, model.predict(image_path).score) == (expected_size, expected_score)


def test_overlay_supports_heic_and_video(minimal_install, exported):
    import pillow_heif

    frame = simulate_frame("live", 901, (320, 240))
    files = [save_image("a.jpg", frame), "b.heic", save_video("c.mp4", add_camera_motion([frame] * 6))]
    pillow_heif.from_bytes("RGB", (320, 240), frame.tobytes()).save("b.heic", quality=95)
    lines = minimal_install.run("padtf", "predict", "--model", exported, *files, "--json", "--overlay", "marked").stdout
    assert [json.loads(line)["score"] is not None for line in lines.splitlines()] == [True] * 3
    assert sorted(file.suffix for file in Path("marked").glob("[!.]*")) == [".jpg", ".jpg", ".mp4"]


def test_evaluate_export_requires_only_report_extra(minimal_install, exported, records):
    command = ("evaluate", "--dataset", "sim", "--records", records.directory, "--model", exported)
    assert "padtf[report] @" in minimal_install.run("padtf", *command, status=1).stderr
    assert not list(Path().iterdir())


def test_metrics_reads_score_files(minimal_install):
    Path("scores.csv").write_text("label,score\nbona_fide,0.9\nbona_fide,0.3\nattack,0.6\nattack,0.1\n")
    metrics_json = minimal_install.run(
        "padtf", "metrics", "--dev", "scores.csv", "--test", "scores.csv", "--json"
    ).stdout
    assert json.loads(metrics_json)["dev"]["auc"] == 0.75


@pytest.mark.parametrize(
    ("command", "extras"),
    [
        ("demo", "tensorflow"),
        ("prepare --dataset folder --root .", "tensorflow"),
        ("prepare --dataset folder --root . --runner FnApiRunner", "tensorflow,beam"),
        ("train --dataset a", "tensorflow"),
        ("evaluate --dataset a", "tensorflow"),
        ("train --dataset a --seed 0 --seed 1", "tensorflow"),
        ("cross --dataset a --dataset b", "tensorflow"),
        ("reproduce patches --dataset a", "tensorflow"),
        ("compare a b --report a.html", "report"),
        ("export ready --precision float32", "tensorflow"),
        ("export ready --frame 320x240", "tensorflow"),
        ("calibrate --left a --right b --square 1", "tensorflow"),
        ("serve --record clips", "serve"),
        ("metrics --dev a --test a --report a.html", "report"),
    ],
)
def test_missing_extra_prints_install_command_and_writes_nothing(minimal_install, command, extras):
    (line,) = minimal_install.run("padtf", *command.split(), status=1).stderr.splitlines()
    expected = [
        str(minimal_install.venv / "bin/python"),
        "-m",
        "pip",
        "install",
        f"padtf[{extras}] @ {minimal_install.wheel.as_uri()}",
    ]
    program, *arguments = shlex.split(line.partition(" Run: ")[2])
    assert [program.rstrip("0123456789."), *arguments] == expected
    assert not list(Path().iterdir())


def test_help_requires_no_extra(minimal_install):
    program = "from padtf.cli import cli\nfor name in cli.commands: cli.main([name, '--help'], standalone_mode=False)"
    assert "patch-shuffle" in minimal_install.run("python", "-c", program).stdout


def test_no_extra_installs_two_builds_of_one_library(minimal_install):
    (directory,) = minimal_install.venv.glob("lib/*/site-packages/padtf-*.dist-info")
    lines = metadata.PathDistribution(directory).requires

    def list_requirements(extra, prefix):
        return [line.split(">")[0] for line in lines if line.endswith(f"== '{extra}'") and line.startswith(prefix)]

    assert list_requirements("tpu", "tensorflow") == ["tensorflow-tpu"]
    assert list_requirements("tensorflow", ("tensorflow", "opencv")) == ["opencv-python-headless", "tensorflow"]
    assert list_requirements("tensorflow-own-opencv", ("tensorflow", "opencv")) == ["tensorflow"]
    assert not [
        extra for extra in ("serve", "beam", "dlib", "report") if list_requirements(extra, ("tensorflow", "opencv"))
    ]
