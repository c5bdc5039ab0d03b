"""The Kotlin library on a desktop JVM. Its LiteRT calls are forwarded to this process, which runs the real model."""

import base64
import dataclasses
import json
import random
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import padtf
from padtf.media.discovery import MAX_PIXELS, MAX_SIDE
from padtf.runtime import aggregation, session_machine
from padtf.runtime.challenge import HOLD_SECONDS, LONG_HOLD_SECONDS, POSE_SEQUENCES, generate_challenge
from padtf.runtime.interpreter import DETECTION_ONLY_FLAG
from padtf.runtime.observation import compute_signature
from padtf.runtime.results import REASONS, classify_score
from padtf.simulate.frames import simulate_frame
from tests.export.test_detection_only import write_brightness_export
from tests.export.test_export_file import STUB_METADATA, write_stub_export
from tests.helpers import REPOSITORY
from tests.runtime.session_helpers import POSE_PARALLAXES, MachineDriver, format_state, read_cases, simulate_head_turn
from tests.runtime.test_aggregation import assert_step_matches, read_stream_steps

pytestmark = pytest.mark.skipif(not shutil.which("kotlinc"), reason="kotlinc is not on PATH")

AGGREGATION_CONSTANTS = (
    "DEFAULT_CLIP_FRAMES",
    "MIN_GAP_FRAMES",
    "ATTACK_ODDS_RATIO",
    "MAX_MISSING_FRAMES",
    "MIN_TRACKING_IOU",
)


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    jar = tmp_path_factory.mktemp("kotlin") / "padtf.jar"
    subprocess.run(["kotlinc", "-Werror", REPOSITORY / "android/padtf/src", "-include-runtime", "-d", jar], check=True)
    return ["java", "-cp", jar, "MainKt"]


class InterpreterServer:
    """Executes the requests of the proxy Interpreter. Like the Java API, it requires exact buffer sizes."""

    def load_model(self, content):
        self.interpreter = Interpreter(model_content=base64.b64decode(content))
        runner = self.interpreter.get_signature_runner("serving_default")
        self.tensor_details = {"in": runner.get_input_details(), "out": runner.get_output_details()}
        del runner  # allocate_tensors fails while a runner references the interpreter
        self.interpreter.allocate_tensors()

    def list_inputs(self, _):
        return " ".join(self.tensor_details["in"])

    def list_outputs(self, _):
        return " ".join(self.tensor_details["out"])

    def get_output_size(self, _, name):
        return self.interpreter.get_tensor(self.tensor_details["out"][name]["index"]).nbytes

    def get_input_index(self, name):
        return [detail["name"] for detail in self.interpreter.get_input_details()].index(name)

    def resize_input(self, index, *shape):
        self.interpreter.resize_tensor_input(
            self.interpreter.get_input_details()[int(index)]["index"], list(map(int, shape))
        )
        self.interpreter.allocate_tensors()

    def set_input(self, _, name, content):
        index = self.tensor_details["in"][name]["index"]
        tensor = self.interpreter.get_tensor(index)
        self.interpreter.set_tensor(index, np.frombuffer(base64.b64decode(content), tensor.dtype).reshape(tensor.shape))

    def invoke(self):
        self.interpreter.invoke()

    def get_output_index(self, _, name):
        return self.tensor_details["out"][name]["index"]

    def get_tensor(self, tensor):
        return base64.b64encode(self.interpreter.get_tensor(int(tensor)).tobytes()).decode()


def run_jvm(command, server=None):
    """Run `command`, serve its interpreter requests, and return its result lines as token lists."""
    server, results = server or InterpreterServer(), []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            command_name, *tokens = line.split()
            if command_name in ("result", "metadata"):
                results.append(tokens)
            else:
                print(getattr(server, command_name)(*tokens), file=process.stdin, flush=True)
    assert process.returncode == 0
    return results


def run_jvm_on_rows(java, command, rows):
    Path("rows.csv").write_text("\n".join(["header", *rows]))
    return run_jvm([*java, command, "rows.csv"])


def parse_optional_float(token):
    return None if token == "null" else float(token)


@pytest.mark.slow
def test_stream_matches_shared_cases(java):
    steps = list(read_stream_steps())
    results = run_jvm_on_rows(
        java, "stream", [f"{s.case},{s.threshold},{s.clip_frames},{s.frame},{s.left}" for s in steps]
    )
    for step, result in zip((s for s in steps if s.frame != "reset"), results, strict=True):
        verdict, score, reason, _, _, cues, map_box, _ = result
        assert_step_matches(step, verdict, parse_optional_float(score), reason)
        frame_score = float(step.frame) if step.frame[0].isdigit() else None
        agrees = frame_score is not None and verdict == classify_score(frame_score, float(step.threshold))
        assert json.loads(cues) == ({"only": pytest.approx(frame_score)} if agrees else {}), step
        assert (map_box != "null") == bool(step.left and (agrees or reason == "too_few_frames")), step


@pytest.mark.slow
def test_reasons_and_constants_match_python(java):
    names = [name for (name,) in run_jvm_on_rows(java, "reasons", map(str, range(len(REASONS) + 2)))]
    assert names == ["none", *REASONS[1:], "unknown", "unknown"]
    source = (REPOSITORY / "android/padtf/src/main/kotlin/padtf/Padtf.kt").read_text()
    assert f"MAX_PIXELS = {MAX_PIXELS:_}\n" in source
    assert f"MAX_SIDE = {MAX_SIDE:_}\n" in source
    for name in AGGREGATION_CONSTANTS:
        assert re.search(rf"const val {name} = {getattr(aggregation, name)}f?\s", source), name


@pytest.mark.slow
def test_constructor_validates_version_and_checksum(java):
    new = write_stub_export(STUB_METADATA | {"version": 2, "clip_frames": 8})
    files = {
        "old": (write_stub_export(STUB_METADATA), "attack 6"),  # both threshold outputs are the same tensor
        "new": (new, "attack 3"),
        "zeroed": (new[:600] + bytes(64) + new[664:], "this model.tflite is corrupt"),
        "truncated": (new[:-12], "this model.tflite is corrupt"),
        "later": (
            write_stub_export(STUB_METADATA | {"version": 3}),
            "this model's format version requires a later Padtf.kt",
        ),
    }
    for name, (content, _) in files.items():
        Path(name).write_bytes(content)
    actual = [" ".join(tokens) for tokens in run_jvm_on_rows(java, "models", files)]
    assert actual == [expected for _, expected in files.values() for _ in range(2)]


@pytest.mark.parametrize("fixture", ["exported", "ready_export"])
@pytest.mark.slow
def test_predict_on_camera_buffers_matches_python(java, fixture, request):
    exported = request.getfixturevalue(fixture)
    frames = [
        simulate_frame("live", 901, (320, 240)),
        simulate_frame("print", 902, (320, 240)),
        simulate_frame("live", 901, (96, 72)),
    ]
    frames += [np.zeros_like(frames[0]), np.hstack([frames[0], frames[0]])]
    rows = ["file,width,height,stride,rotation"]
    for turns, frame in enumerate(frames):
        height, width, _ = (buffer := np.rot90(frame, turns)).shape
        padded = np.pad(buffer, ((0, 0), (0, 8), (0, 1)), constant_values=255)
        Path(f"{turns}.rgba").write_bytes(padded.tobytes()[:-32])  # cameras omit the last row's padding
        rows.append(f"{turns}.rgba,{width},{height},{4 * (width + 8)},{90 * turns % 360}")
    rows += ["0.rgba,320,240,320,0", "0.rgba,320,241,1312,0", "0.rgba,320,240,1312,45"]
    Path("frames.csv").write_text("\n".join(rows))
    metadata, *results = run_jvm([*java, "frames", "frames.csv", exported / "model.tflite"])
    model = padtf.load(exported)
    assert json.loads(" ".join(metadata))["thresholds"] == model.info["thresholds"]
    assert results[5:] == [["rejected"]] * 3
    assert (results[0][5] != "{}", results[4][0]) == (True, "multiple_faces")
    for frame, (verdict, score, reason, left, map_size, *json_fields) in zip(frames, results[:5], strict=True):
        expected = model.predict(frame)
        assert (verdict, reason, map_size) == (
            expected.verdict,
            expected.reason or "none",
            "196" if expected.score else "null",
        )
        numbers = [parse_optional_float(token) for token in (score, left)]
        assert numbers == pytest.approx([expected.score, expected.box and expected.box[0]], abs=1e-3)
        cues, map_box, boxes = map(json.loads, json_fields)
        assert cues == pytest.approx(expected.cues, abs=1e-3)
        assert map_box == (expected.map_box and pytest.approx(expected.map_box, abs=1e-3))
        assert boxes == [pytest.approx(box, abs=1e-3) for box in expected.boxes]


def run_session_commands(java, commands):
    """Run SessionMain.kt on `commands`, and return the fields of each output line."""
    text = "".join(",".join(map(str, command)) + "\n" for command in commands).replace(",nan,", ",NaN,")
    output = subprocess.check_output([*java[:-1], "padtf.SessionMainKt"], input=text, text=True)
    return [line.split(",") for line in output.lower().splitlines()]


def format_steps(steps):
    return ";".join(" ".join(map(str, (step.pose, step.hold_seconds, *step.score_offsets))) for step in steps)


def assert_kotlin_matches_history(java, drivers):
    commands, expected = [], []
    for driver in drivers:
        commands.append(["start", format_steps(driver.challenge.steps), format_steps(driver.challenge.penalty_steps)])
        for timestamp, frame, state, score_count in driver.history:
            face = frame.create_face()
            face_fields = [frame.left, frame.height, frame.appearance, *face.landmarks.ravel()] if face else []
            commands.append(["frame", timestamp, frame.issue or "", frame.score, *face_fields])
            expected.append([*format_state(state, score_count), str(state.is_holding).lower(), str(state.progress)])
    assert run_session_commands(java, commands) == expected


@pytest.mark.slow
def test_session_matches_python_on_every_frame_of_case_table(java):
    drivers = []
    for rows in read_cases().values():
        drivers.append(MachineDriver())
        for frame in (frame for frames, _ in rows for frame in frames):
            drivers[-1].send_frame(frame)
    assert_kotlin_matches_history(java, drivers)


@pytest.mark.slow
def test_session_matches_python_on_random_sessions(java):
    rng = random.Random(0)

    def perturb_frame(frame):
        changes = [
            {"parallax": rng.uniform(-0.5, 0.5)},
            {"parallax": None, "issue": rng.choice(["no_face", "multiple_faces", "cut_off"])},
            {"issue": "too_blurred"},
            {"width": rng.uniform(0.3, 1)},
            {"score": rng.random()},
            {"appearance": rng.uniform(0, 24)},
            {"interval": rng.expovariate(3)},
        ]
        return dataclasses.replace(frame, **rng.choice(changes)) if rng.random() < 0.4 else frame

    drivers = [MachineDriver(generate_challenge(rng)) for _ in range(100)]
    states = [driver.follow_instructions(rng, 8, perturb_frame) for driver in drivers]
    assert {None, "moved_early", "face_lost", "face_changed"} <= {state.reason for state in states}
    assert_kotlin_matches_history(java, drivers)


@pytest.mark.slow
def test_session_generates_challenges_from_same_distribution(java):
    challenges = [
        [step.split() for step in row]
        for row in run_session_commands(java, [["generate", seed] for seed in range(500)])
    ]
    assert {tuple(pose for pose, _, _ in steps[:-4]) for steps in challenges} == set(POSE_SEQUENCES)
    assert {sum(int(count) for _, _, count in steps[:-4]) for steps in challenges} == {5, 6}
    hold_seconds = np.sort([[float(seconds) for _, seconds, _ in steps] for steps in challenges])
    for samples, expected_range in [(hold_seconds[:, :-2], HOLD_SECONDS), (hold_seconds[:, -2:], LONG_HOLD_SECONDS)]:
        assert (samples.min(), samples.max()) == pytest.approx(expected_range, abs=0.02)


@pytest.mark.slow
def test_session_signature_matches_python_for_rotated_padded_buffers(java, tmp_path):
    upright, box = np.random.default_rng(0).integers(0, 256, (90, 70, 4), np.uint8), (10.25, 20.5, 50.75, 71.5)
    commands = []
    for quarter_turns in range(4):
        rgba, path = np.rot90(upright, quarter_turns), tmp_path / f"{quarter_turns}.rgba"
        path.write_bytes(np.pad(rgba, ((0, 0), (0, 3), (0, 0))).tobytes())
        height, width = rgba.shape[:2]
        commands.append(["signature", path, width, height, 4 * (width + 3), 90 * quarter_turns, *box])
    np.testing.assert_allclose(
        np.array(run_session_commands(java, commands), float), [compute_signature(upright, box)] * 4, atol=1e-7
    )


def test_session_constants_match_python():
    source = (REPOSITORY / "android/padtf/src/main/kotlin/padtf/SessionMachine.kt").read_text()
    constants = {name: float(value) for name, value in re.findall(r"const val (\w+) = (\S+)", source)}
    expected = {name: value for name, value in vars(session_machine).items() if isinstance(value, int | float)}
    assert constants | {"MIN_TRACKING_IOU": aggregation.MIN_TRACKING_IOU} == expected


class RotationRecordingServer(InterpreterServer):
    def __init__(self):
        self.rotations = []

    def invoke(self):
        self.rotations.append(int(self.interpreter.get_tensor(self.tensor_details["in"]["rotation"]["index"])))
        super().invoke()


@pytest.mark.slow
def test_session_on_camera_buffers_passes_and_runs_network_only_for_scores(java):
    model_path = write_brightness_export(Path.cwd())
    model, frontal = padtf.load(model_path), simulate_frame("live", 2, (320, 240))
    expected = model.predict(frontal)
    rows = ["file,width,height,stride,rotation"]
    for pose in POSE_PARALLAXES:
        buffer = np.rot90(simulate_head_turn(frontal, expected.landmarks, pose))
        Path(pose).write_bytes(np.pad(buffer, ((0, 0), (0, 8), (0, 1))).tobytes())
        rows.append(f"{pose},240,320,{4 * 248},90")
    Path("frames.csv").write_text("\n".join(rows))
    server = RotationRecordingServer()
    [[status, reason, reference_index, *scores]] = run_jvm([*java, "session", "frames.csv", model_path], server)
    assert (status, reason, reference_index) == ("passed", "null", "0")
    assert len(scores) in (5, 6)
    assert list(map(float, scores)) == pytest.approx([expected.score] * len(scores), abs=1e-4)
    assert server.rotations.count(90) == len(scores)
    assert server.rotations.count(90 + DETECTION_ONLY_FLAG) > 20
