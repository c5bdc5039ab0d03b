"""`predict` over many files, with a stub model: output, overlays and cancellation."""

import base64
import csv
import errno
import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
import traceback
from pathlib import Path

import cv2
import numpy as np
import pytest

from padtf import parallel
from padtf.errors import DataWarning, PadError
from padtf.geometry import Geometry
from padtf.jobs import predict as job
from padtf.runtime.model import ExportedModel
from padtf.runtime.overlay import draw_result
from padtf.runtime.results import Result
from tests.helpers import save_image, save_video, touch_files
from tests.media.test_media import UPRIGHT_IMAGE


class NoFaceModel(ExportedModel):
    """Decodes inputs as a real model does, and always returns `no_face`."""

    clip_frames, size = 20, 10**6

    def __init__(self, _path=None, **_):
        self.geometry, self.info = Geometry(), {"warning": None, "thresholds": {"frame": 0.5, "video": 0.5}}

    def predict_frame(self, *_):
        return Result("no_face", None, 0.5)


@pytest.fixture(autouse=True)
def stub_model(monkeypatch):
    monkeypatch.setattr(job, "load_export", NoFaceModel)


def get_verdicts(*paths, **options):
    return [record["verdict"] for record in job.predict("model", paths, **options)]


def make_base64_variants():
    content = save_image("a.jpg", UPRIGHT_IMAGE).read_bytes()
    encoded = base64.b64encode(content).decode()
    wrapped, url_safe = base64.encodebytes(content).decode(), base64.urlsafe_b64encode(content).decode()
    return [encoded, wrapped, url_safe, f"data:,{encoded[:200]}", f"{encoded}.mp4"]


def assert_not_echoed(text, output):
    assert not any(text[start : start + 16] in output for start in range(0, len(text) - 16, 8))


def test_base64_argument_is_never_echoed(cli):
    for index, text in enumerate(make_base64_variants()):
        with pytest.raises(PadError, match="not base64") as caught:
            NoFaceModel().predict(text)
        outputs = ["".join(traceback.format_exception(caught.value)), json.dumps(list(job.predict("model", text)))]
        for arguments in (
            ["--model", "m", text],
            ["--model", "m", text, "--json", "--overlay", f"out{index}"],
            ["--model", text, "a.jpg"],
            ["--model", "m", "a.jpg", "--overlay", text],
        ):
            result = cli("predict", *arguments, status=1)
            assert "not base64" in result.err
            outputs += [result.out, result.err]
        assert_not_echoed(text, "".join(outputs))


def test_data_url_is_classified_and_never_echoed(cli):
    clip, encoded = save_video("a.mp4", [UPRIGHT_IMAGE] * 2).read_bytes(), make_base64_variants()[0]
    urls = [
        f"data:image/jpeg;base64,{text}" for text in (encoded, encoded[:400], encoded[:401], encoded.replace("+", " "))
    ]
    urls.append(f"data:video/mp4;codecs=avc1,opus;base64,{base64.b64encode(clip).decode()}")
    result = cli("predict", *urls, "--json", "--overlay", "out", status=1)
    records = [json.loads(record) for record in result.out.splitlines()]
    assert [record["verdict"] for record in records] == ["no_face", "error", "error", "error", "no_face"]
    assert {record["path"] for record in records} == {"the upload"}
    assert sorted(os.listdir("out")) == [".gitignore", "1-upload.jpg", "5-upload.mp4"]
    with pytest.raises(PadError, match="not valid base64") as caught:
        NoFaceModel().predict(urls[2])
    outputs = [result.out, result.err, *traceback.format_exception(caught.value)]
    outputs += [cli.fails("predict", "a.jpg", option, urls[0]) for option in ("--model", "--overlay")]
    assert_not_echoed(encoded, "".join(outputs))


def test_csv_output_escapes_formulas_and_logs_verdict_counts(cli, monkeypatch):
    monkeypatch.setattr(NoFaceModel, "predict_frame", lambda *_: Result("attack", 0.25, 0.5, (1.2, 2, 3, 4.7)))
    result = cli(
        "predict",
        "--csv",
        save_image("=1,2.png", UPRIGHT_IMAGE),
        save_image("a\nb.png", UPRIGHT_IMAGE),
        "missing.png",
        status=1,
    )
    header, first, second, third = csv.reader(result.out.splitlines())
    assert header == ["path", "verdict", "score", "threshold", "reason", "x1", "y1", "x2", "y2"]
    assert first == ["'=1,2.png", "attack", "0.25", "0.5", "", "1", "2", "3", "5"]
    assert (second[0], third[:3], third[5:]) == ("a\\nb.png", ["missing.png", "error", ""], [""] * 4)
    assert result.err.endswith("3 file(s): 2 attack, 1 error\n")
    assert "not both" in cli("predict", "--csv", "--json", "a.png", status=2).err


def test_shell_split_base64_is_never_echoed(cli):
    arguments = make_base64_variants()[1].split()[:-1]
    result = cli("predict", "--model", "m", *arguments, status=1)
    assert_not_echoed("".join(arguments), result.out + result.err)


def test_long_paths_are_reported_in_full():
    directory = Path("a" * 200, "b" * 200)
    paths = [
        save_image(directory / "a.png", UPRIGHT_IMAGE),
        directory / "missing.png",
        save_image("c" * 64, UPRIGHT_IMAGE, format="PNG"),
    ]
    records = list(job.predict("model", paths))
    assert [record["path"] for record in records] == list(map(str, paths))
    assert [record["verdict"] for record in records] == ["no_face", "error", "no_face"]


@pytest.mark.parametrize(("file_count", "size", "threads", "workers"), [(1, 10**8, 4, 11), (40, 10**6, 1, 64)])
def test_thread_and_worker_counts_follow_input_count_and_model_size(monkeypatch, file_count, size, threads, workers):
    actual, original_pool = {}, parallel.thread_pool
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(NoFaceModel, "size", size)
    monkeypatch.setattr(job, "load_export", lambda _, **options: actual.update(options) or NoFaceModel())
    monkeypatch.setattr(parallel, "thread_pool", lambda count: actual.update(workers=count) or original_pool(count))
    assert get_verdicts(*[save_image("a.png", UPRIGHT_IMAGE)] * file_count) == ["no_face"] * file_count
    assert (actual["threads"], actual["workers"]) == (threads, workers)


def test_skipped_files_warning_counts_suffixes():
    save_image("in/a.png", UPRIGHT_IMAGE)
    touch_files("in", ["a.CR2", "more/b.cr2", "notes.txt", "clip", ".DS_Store"])
    with pytest.warns(DataWarning) as caught:
        assert get_verdicts("in") == ["no_face"]
    assert [str(warning.message) for warning in caught] == [
        "skipped 4 file(s) not named as an image or a video: 2 .cr2, 1 without a suffix, 1 .txt"
    ]


def test_suffixless_files_are_detected_by_content():
    save_image("in/0a1f", UPRIGHT_IMAGE, format="JPEG")
    save_video("in/a.mp4", [UPRIGHT_IMAGE] * 2).rename("in/9c2e")
    save_image("in/raw.cr2", UPRIGHT_IMAGE, format="TIFF")
    Path("in/LICENSE").write_text("Anyone may copy this.")
    with pytest.warns(DataWarning, match=r": 1 without a suffix, 1 \.cr2$"):
        records = [(record["path"], record["verdict"]) for record in job.predict("model", "in")]
    assert records == [("in/0a1f", "no_face"), ("in/9c2e", "no_face")]


def test_unreadable_directory_yields_error_record(cli, monkeypatch):
    def fake_scandir(directory, original_scandir=os.scandir):
        if Path(directory).name == "b.old":  # permissions do not stop root
            raise PermissionError(13, "Permission denied", str(directory))
        return original_scandir(directory)

    for name in ("a.png", "b.old/b.png", "c.png"):
        save_image(f"in/real/{name}", UPRIGHT_IMAGE)
    monkeypatch.setattr(os, "scandir", fake_scandir)
    records = list(job.predict("model", ["in", "in/real/b.old"]))
    assert [record["verdict"] for record in records] == ["no_face", "error", "no_face", "error"]
    assert records[1]["reason"] == records[3]["reason"] == "in/real/b.old: Permission denied"
    for command in ("list --dataset folder --root in", "predict --left in --right in"):
        assert cli.fails(*command.split()) == "error: in/real/b.old: Permission denied"


def test_empty_path_is_not_the_working_directory(cli):
    save_image("someone-else.png", UPRIGHT_IMAGE)
    assert "name is empty" in cli.fails("predict", "")
    assert "name is empty" in cli.fails("predict", "--left", "", "--right", "")
    assert get_verdicts(".") == ["no_face"]


def test_predict_accepts_glob_and_never_echoes_bytes():
    content = save_image("a.png", UPRIGHT_IMAGE).read_bytes()
    assert [record["path"] for record in job.predict("model", Path().glob("*.png"))] == ["a.png"]
    for paths, cause in [
        (Path().glob("*.jpg"), "specify either input files"),
        ([content], "expected paths"),
        (content, "a path"),
    ]:
        with pytest.raises(PadError, match=cause) as caught:
            job.predict("model", paths)
        assert "PNG" not in str(caught.value)


def test_overlay_names_are_truncated_to_filename_limit():
    save_image("in/" + "a" * 251 + ".png", UPRIGHT_IMAGE)
    save_video("in/" + "顔" * 83 + "xy.mov", [UPRIGHT_IMAGE] * 2)
    assert get_verdicts("in", overlay="out") == ["no_face"] * 2
    assert sorted(os.listdir("out")) == [".gitignore", "1-" + "a" * 249 + ".jpg", "2-" + "顔" * 83 + ".mp4"]


def test_os_error_on_one_file_does_not_stop_batch():
    for name in "bcd":
        save_image(f"in/{name}.png", UPRIGHT_IMAGE)
    Path("in/a.png").symlink_to("a.png")
    records = job.predict("model", ["x" * 300, "in"], overlay="out")
    Path("out/4-c.jpg").mkdir()
    records = list(records)
    assert [record["verdict"] for record in records] == ["error", "error", "no_face", "error", "no_face"]
    assert records[3]["reason"].startswith("in/c.png: its overlay cannot be written")
    assert sorted(path.name for path in Path("out").glob("*.jpg*")) == ["3-b.jpg", "4-c.jpg", "5-d.jpg"]


def test_overlay_directory_is_reusable_only_for_same_inputs_after_full_disk(monkeypatch):
    for name in "ab":
        save_image(f"in/{name}.png", UPRIGHT_IMAGE)

    def fail_on_second_overlay(path):
        if "2-b" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("padtf.files.atomic.fsync_path", fail_on_second_overlay)
        assert get_verdicts("in", overlay="out") == ["no_face", "error"]
    with pytest.raises(PadError, match="is not empty"):
        get_verdicts("in/b.png", overlay="out")
    assert get_verdicts("in", overlay="out") == ["no_face"] * 2
    assert sorted(os.listdir("out")) == [".gitignore", "1-a.jpg", "2-b.jpg"]
    with pytest.raises(PadError, match="is not empty"):
        get_verdicts("in", overlay="out")


def test_sigint_cancels_video_overlay_and_removes_partial_file(monkeypatch):
    save_video("a.mp4", [UPRIGHT_IMAGE] * 300)
    calls = []

    def predict_and_interrupt(*_):
        calls.append(None)
        if len(calls) == 120:  # after the sampled frames and the encoder's lookahead buffer
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.05 * (len(calls) >= 120))
        return Result("no_face", None, 0.5)

    monkeypatch.setattr(NoFaceModel, "predict_frame", predict_and_interrupt)
    previous_handler = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # a background job starts with it ignored
    try:
        with pytest.raises(KeyboardInterrupt):
            get_verdicts("a.mp4", overlay="out")
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert len(calls) < 150
    assert not list(Path("out").glob("*.mp4*"))


def test_ordered_map_cancels_workers_on_keyboard_interrupt():
    program = """
        import time
        from padtf.parallel import ordered_map, raise_if_cancelled
        def run_task(is_infinite):
            while is_infinite:
                raise_if_cancelled()
                time.sleep(0.01)
        results = ordered_map(run_task, [False, True, True, True])
        next(results)
        raise KeyboardInterrupt
    """
    process = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, timeout=30)
    assert process.stderr.rstrip().endswith(b"KeyboardInterrupt")


@pytest.mark.parametrize("eyes", [[(250, 200), (370, 240)], [(-20, 400), (90, 380)], [(900, 900), (990, 900)]])
def test_score_map_position_matches_opencv_warp(eyes):
    view, eyes = Geometry().face, np.float32(eyes)
    score_map = np.random.default_rng(0).random((14, 14))
    result = Result("attack", 0.1, 0.5, map=score_map, landmarks=eyes)
    actual = draw_result(np.zeros((480, 640, 3), np.uint8), result, view)
    red = cv2.resize(230 * (1 - score_map), (view.size, view.size)) * 110 / 255
    expected = cv2.warpAffine(red, cv2.estimateAffinePartial2D(np.float32(view.eyes), eyes)[0], (640, 480))
    assert np.abs(actual[32:, :, 0] - expected[32:]).mean() < 0.3
    assert (actual[:32] == 255).all(axis=2).any()  # the verdict, in white


def test_draw_result_draws_rectangular_map_and_both_boxes():
    black, score_map = np.zeros((480, 640, 3), np.uint8), np.random.default_rng(0).random((14, 14))
    actual = draw_result(black, Result("attack", 0.1, 0.5, map=score_map, map_box=(100, 50, 600, 400)), Geometry().face)
    expected = np.zeros((480, 640))
    expected[50:400, 100:600] = cv2.resize(230 * (1 - score_map), (500, 350)) * 110 / 255
    assert np.abs(actual[32:, :, 0] - expected[32:]).mean() < 0.7
    boxes = (100, 100, 200, 200), (300, 300, 350, 350)
    actual = draw_result(black, Result("multiple_faces", None, 0.5, boxes[0], boxes=boxes), Geometry().face)
    assert actual[100, 150].any() and actual[300, 325].any()
