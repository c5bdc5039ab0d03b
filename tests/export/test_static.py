"""An export with static shapes: in Python, by tensor index, and in Chromium with the code of docs/browser.md."""

import functools
import http.server
import json
import re
import shutil
import subprocess
import threading
from pathlib import Path

import av
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import padtf
from padtf.jobs.evaluate import evaluate
from padtf.jobs.export import _parse_frame_size, export
from padtf.rig import write_rig
from padtf.simulate import stereo
from padtf.simulate.frames import simulate_frame
from tests.helpers import save_image

BROWSER_DOC = (Path(__file__).parents[2] / "docs" / "browser.md").read_text("utf-8")
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FRAME_SIZE = (400, 300)  # dev's frames are larger


@pytest.fixture(scope="module")
def static_export(run, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("static"))
        return export(run.directory, frame=FRAME_SIZE).resolve()


def read_golden_cases(directory):
    return json.loads((directory / "golden/expected.json").read_text())["cases"]


def test_static_export_has_no_dynamic_shape(static_export):
    graphs = flatbuffer_utils.read_model(str(static_export / "model.tflite")).subgraphs
    tensors = [tensor for graph in graphs for tensor in graph.tensors]
    assert not [tensor.name for tensor in tensors if tensor.shapeSignature is not None and -1 in tensor.shapeSignature]
    types = {graphs[0].tensors[index].type for index in (*graphs[0].inputs, *graphs[0].outputs)}
    assert types == {schema.TensorType.FLOAT32, schema.TensorType.INT32, schema.TensorType.UINT8}  # as in LiteRT.js
    assert (static_export.name, padtf.load(static_export).info["frame"]) == ("run-400x300", [400, 300])


def test_static_export_runs_golden_cases_by_documented_tensor_indices(static_export):
    interpreter = Interpreter(str(static_export / "model.tflite"))
    runner, inputs, outputs = (
        interpreter.get_signature_runner(),
        interpreter.get_input_details(),
        interpreter.get_output_details(),
    )
    for row, by_index, by_name in (
        ("Inputs", inputs, runner.get_input_details()),
        ("Outputs", outputs, runner.get_output_details()),
    ):
        names = {detail["index"]: name for name, detail in by_name.items()}
        documented_names = re.findall(r"\d `(\w+)`", re.search(rf"\| {row} \|([^;]*)", BROWSER_DOC)[1])
        assert [names[detail["index"]] for detail in by_index] == documented_names + sorted(
            by_name.keys() - set(documented_names)
        )
    del runner
    interpreter.allocate_tensors()
    for case in read_golden_cases(static_export):
        image = Image.open(static_export / "golden" / case["file"]).convert("RGBA")
        assert image.size == FRAME_SIZE
        values = np.reshape(image, (-1, 4)), *np.int32([*FRAME_SIZE, FRAME_SIZE[0], case["rotation"]])
        for detail, value in zip(inputs, values, strict=True):
            interpreter.set_tensor(detail["index"], value)
        interpreter.invoke()
        verdict, _, score = (interpreter.get_tensor(detail["index"]) for detail in outputs[:3])
        assert (padtf.load(static_export).info["verdicts"][verdict], score or None) == (case["verdict"], case["score"])


def test_static_export_matches_dynamic_export_on_fitting_frames(static_export, exported):
    static_model, dynamic_model = padtf.load(static_export), padtf.load(exported)
    for seed, (kind, size) in enumerate([("live", FRAME_SIZE), ("print", FRAME_SIZE[::-1]), ("screen", (333, 251))]):
        rgb = simulate_frame(kind, seed, size)
        expected = dynamic_model.predict(rgb)
        for result in (static_model.predict(rgb), static_model.predict(np.dstack([rgb, rgb[..., 0]]))):
            assert (result.verdict, result.score) == (expected.verdict, pytest.approx(expected.score, abs=1e-5))
            assert result.box == pytest.approx(expected.box, abs=1e-3)
            np.testing.assert_allclose(result.map, expected.map, atol=1e-4)
    checks = [json.loads((directory / "model.json").read_text())["check"] for directory in (static_export, exported)]
    assert checks[0] == pytest.approx(checks[1], abs=1e-5)


def test_static_export_rejects_larger_frame(static_export, records):
    with pytest.raises(padtf.PadError, match=r"^the frame: 401x300 does not fit this export, which is for 400x300: "):
        padtf.load(static_export).predict(np.zeros((300, 401, 3), np.uint8))
    with pytest.raises(padtf.PadError, match=r"^large.png: 640x480 does not fit"):
        padtf.load(static_export).predict(save_image("large.png", simulate_frame("live", 0)))
    with pytest.raises(padtf.PadError, match=r"jpg: 640x480 does not fit"):
        evaluate("sim", records=records.directory, model=static_export, out="e")


@pytest.mark.parametrize(
    "frame", ["", "0x0", "640", "640x", "-640x480", "63x480", "4097x480", "640x480x3", "640.5x480", "9" * 5000 + "x1"]
)
def test_export_rejects_invalid_frame_size(cli, frame):
    assert "--frame is a width and a height from 64 to 4096" in cli.fails("export", "ready", f"--frame={frame}")
    assert not list(Path().iterdir())


@pytest.mark.parametrize("frame", ["640x480", " 640 X 480 ", "640\N{MULTIPLICATION SIGN}480", (640, 480), [640, 480]])
def test_parse_frame_size_accepts_all_notations(frame):
    assert _parse_frame_size(frame, None) == [640, 480]


def test_export_requires_calibrated_frame_size_with_rig(cli):
    write_rig(Path("rig.yml"), stereo.RIG)
    line = cli.fails("export", "ready", "--rig", "rig.yml", "--frame", "100x100")
    assert "--frame must be {}x{}".format(*stereo.RIG.size) in line


@pytest.fixture
def site_url():
    """The URL of the two files and the LiteRT.js version in docs/browser.md, served from the working directory."""
    if not (CHROMIUM and shutil.which("npm")):
        pytest.skip("chromium or npm is not on PATH")
    package = re.search(r"@litertjs/core@[\d.]+", BROWSER_DOC)[0]
    subprocess.run(["npm", "install", "--prefix", ".", "--ignore-scripts", "--no-audit", package], check=True)
    for name, code in re.findall(r"`([\w.]+)`:\n\n```\w+\n(.*?)```", BROWSER_DOC, re.DOTALL):
        Path(name).write_text(code, "utf-8")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=Path.cwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_documented_page_classifies_webcam_and_matches_golden_cases(site_url, static_export):
    shutil.copy(static_export / "model.tflite", ".")
    shutil.copytree(static_export / "golden", "golden")
    with av.open("camera.y4m", "w") as container:
        stream = container.add_stream("rawvideo", rate=10, width=640, height=480, pix_fmt="yuv420p")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(simulate_frame("live", 901), format="rgb24")))
        container.mux(stream.encode())
    flags = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={Path('camera.y4m').resolve()}"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[*flags, "--disable-gpu", "--disable-quic"])
        page = browser.new_context(permissions=["camera"]).new_page()
        page.goto(site_url)
        expect(page.locator("output")).to_have_text(re.compile(r"bona_fide [01]\.\d\d"), timeout=60_000)
        page.evaluate("document.querySelector('video').srcObject.getTracks()[0].stop()")
        expect(page.locator("output")).to_contain_text("No verdict")

        page.evaluate("async () => { self.predict = await (await import('./padtf.js')).load('model.tflite') }")

        def predict_in_browser(file, rotation=0):
            code = (
                "async ([url, rotation]) => predict(await createImageBitmap(await (await fetch(url)).blob()), rotation)"
            )
            return page.evaluate(code, [str(file), rotation])

        cases = read_golden_cases(static_export)
        assert {"bona_fide", "attack", "no_face"} == {case["verdict"] for case in cases}
        for case in cases:
            result = predict_in_browser(f"golden/{case['file']}", case["rotation"])
            assert (result["verdict"], result["score"]) == (case["verdict"], pytest.approx(case["score"], abs=1e-3))
        for name, rgb in {
            "small": simulate_frame("print", 3, (251, 333)),
            "dark": simulate_frame("live", 4, FRAME_SIZE) // 12,
        }.items():
            result, expected = (
                predict_in_browser(save_image(f"{name}.png", rgb)),
                padtf.load(static_export).predict(rgb),
            )
            assert (result["verdict"], result["reason"]) == (expected.verdict, expected.reason)
            assert result["score"] == pytest.approx(expected.score, abs=1e-3)
            assert result["box"] == pytest.approx(expected.box, abs=0.5)
