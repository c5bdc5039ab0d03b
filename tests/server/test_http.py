import io
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import urllib.request
import uuid
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from padtf.datasets.csv_manifest import read_csv_manifest
from padtf.errors import PadError
from padtf.geometry import Geometry
from padtf.jobs.serve import serve
from padtf.media.sources import Upload
from padtf.runtime.results import Result, classify_score
from padtf.server import request_limits
from padtf.server.recorder import Recorder
from padtf.server.request_limits import RequestLimits
from padtf.simulate.frames import simulate_frame
from tests.helpers import add_camera_motion, save_image, save_video

WHITE = np.full((48, 64, 3), 255, np.uint8)
FORM_HEADERS = {"Content_Type": "multipart/form-data; boundary=edge"}


def encode_png(rgb=WHITE):
    return save_image("a.png", rgb).read_bytes()


def encode_form(*files):
    part_header = '--edge\r\nContent-Disposition: form-data; name="{}"; filename="{}"\r\n\r\n'
    return (
        b"".join(part_header.format(field, name).encode() + data + b"\r\n" for field, name, data in files)
        + b"--edge--\r\n"
    )


def start_request(server, length, initial_bytes=b""):
    """Send a POST /predict with Content-Length `length`, of which only `initial_bytes` are sent."""
    connection = server.connect()
    connection.request("POST", "/predict", initial_bytes, {"Content-Length": str(length)})
    return connection


def test_predict_route_matches_predict_command(start_server, stub_model, cli, monkeypatch):
    monkeypatch.setattr("padtf.jobs.predict.load_export", lambda *_, **__: stub_model)
    server = start_server()
    Path("junk.jpg").write_bytes(b"junk")
    for file in (
        save_image("顔.png", WHITE),
        save_video("b.mp4", [WHITE // 4 + 5 * index for index in range(8)], turns=1),
        Path("junk.jpg"),
    ):
        is_invalid = file.stem == "junk"
        expected = json.loads(cli("predict", "--json", file, status=int(is_invalid)).out)
        response = server.send_request(
            "POST", "/predict", encode_form(("any", file.name, file.read_bytes())), **FORM_HEADERS
        )
        assert (response.status, response.body) == (422 if is_invalid else 200, expected)
        expected_without_name = json.loads(json.dumps(expected, ensure_ascii=False).replace(file.name, "the upload"))
        assert server.send_request("POST", "/predict", file.read_bytes()).body == expected_without_name
    description = server.send_request("GET", "/openapi.json").body["components"]["schemas"]["Result"]
    assert description["required"] == list(expected)
    assert server.send_request("GET", "/health").body["status"] == "ok"


def test_predict_route_accepts_stereo_pair_as_two_files_or_side_by_side(start_server, stub_model):
    stub_model.geometry = Geometry(rig=SimpleNamespace(size=(64, 48), validate_frame_sizes=lambda *_: None))
    server, black = start_server(), 0 * WHITE
    pair = encode_form(("right", "r.png", encode_png()), ("left", "l.png", encode_png(black)))
    for body, headers in ((pair, FORM_HEADERS), (encode_png(np.hstack([black, WHITE])), {})):
        assert server.send_request("POST", "/predict", body, **headers).body["score"] == 1  # the right camera's
        assert server.send_request("POST", "/inspect", body, **headers).body["size"] == [64, 48]
    assert "one camera's frame" in server.send_request("POST", "/predict", encode_png()).body["reason"]


def test_invalid_requests_return_error_verdict(start_server):
    server, file = start_server(), ("file", "a.png", encode_png())
    responses = [
        (400, server.send_request("POST", "/predict", encode_form(), **FORM_HEADERS)),
        (400, server.send_request("POST", "/predict", encode_form(file, file), **FORM_HEADERS)),
        (400, server.send_request("POST", "/predict", encode_form(file, file, file), **FORM_HEADERS)),
        (400, server.send_request("POST", "/predict", encode_png(), **FORM_HEADERS)),
        (400, server.send_request("POST", "/predict", encode_form(file), Content_Type="multipart/form-data")),
        (
            422,
            server.send_request(
                "POST",
                "/predict",
                encode_form(("left", "l", encode_png()), ("right", "r", encode_png())),
                **FORM_HEADERS,
            ),
        ),
        (422, server.send_request("POST", "/predict", b"")),
        (422, server.send_request("POST", "/inspect", encode_png()[:60])),
        (404, server.send_request("POST", "/clips?subject=a&label=bona_fide", encode_png())),
        (404, server.send_request("GET", "/../app.py")),
        (405, server.send_request("GET", "/predict")),
    ]
    assert [(response.status, response.body["verdict"]) for _, response in responses] == [
        (s, "error") for s, _ in responses
    ]


def test_internal_error_returns_error_verdict_and_releases_worker(start_server, stub_model, monkeypatch):
    server = start_server(workers=1, queue=0)
    with monkeypatch.context() as patch:
        patch.setattr(stub_model, "predict_frame", None)
        response = server.send_request("POST", "/predict", encode_png())
    assert (response.status, response.body["verdict"]) == (500, "error")
    assert server.send_request("POST", "/predict", encode_png()).status == 200


def test_origin_validator_rejects_unknown_host_and_origin(start_server):
    server = start_server(allow_hosts=["Pad.test"])
    server_origin = server.url.rstrip("/")
    allowed = [{}, {"Origin": server_origin}, {"Host": "LOCALHOST:1"}, {"Host": "[::1]:1"}, {"Host": "pad.test"}]
    allowed += [{"Origin": "https://pad.test"}]
    rejected = [{"Host": name} for name in ("other.test", "localhost.other.test", "127.0.0.1.other.test", "[", "")]
    rejected += [
        {"Origin": origin} for origin in ("http://other.test", "null", "", "http://127.0.0.1:1", f"{server_origin}0")
    ]
    rejected += [{"Host": "other.test", "Origin": "http://other.test"}]
    for method, path, body in (("POST", "/predict", encode_png()), ("GET", "/", None)):
        statuses = [server.send_request(method, path, body, **headers).status for headers in allowed + rejected]
        assert statuses == [200] * len(allowed) + [403] * len(rejected)


def test_oversized_body_returns_413_before_upload(start_server):
    server = start_server(max_mb=0.01)
    assert server.read_response(start_request(server, 10_001)).status == 413
    assert server.send_request("POST", "/predict", iter([bytes(6000)] * 2)).status == 413  # chunked: no Content-Length
    assert (
        server.send_request("POST", "/predict", bytes(5_000_000)).status == 413
    )  # from a client that reads only afterwards
    assert server.send_request("POST", "/predict", encode_png().ljust(10_000)).status == 200


def test_full_queue_returns_503_and_recovers(start_server, stub_model, monkeypatch):
    server, release, predict_frame = start_server(workers=1, queue=1), threading.Event(), stub_model.predict_frame
    monkeypatch.setattr(stub_model, "predict_frame", lambda *arguments: release.wait(20) and predict_frame(*arguments))
    pending = [start_request(server, len(encode_png()), encode_png()) for _ in range(2)]
    assert server.send_request("GET", "/health").status == 200
    busy_response = server.read_response(start_request(server, 100))
    release.set()
    assert (busy_response.status, busy_response.headers["Retry-After"]) == (503, "1")
    assert [server.read_response(connection).status for connection in pending] == [200, 200]
    assert server.send_request("POST", "/predict", encode_png()).status == 200


def test_slow_clients_use_no_worker_have_bounded_memory_and_time_out(start_server, monkeypatch, capfd):
    monkeypatch.setattr(request_limits, "RequestLimits", partial(RequestLimits, idle_timeout_seconds=1.5))
    server, body = start_server(workers=1, queue=0, max_mb=0.001), encode_png()
    slow_connections = [start_request(server, 1000, b"x") for _ in range(10)]
    assert server.send_request("POST", "/predict", body).status == 200
    slow_connections += [start_request(server, 1000, bytes(990)) for _ in range(5)]
    server.send_request("GET", "/health")
    assert server.send_request("POST", "/predict", body).status == 503  # max_buffered_bytes is five bodies.
    slow_connections.pop().close()
    assert {server.read_response(connection).status for connection in slow_connections} == {408}
    assert server.send_request("POST", "/predict", body).status == 200
    assert "Traceback" not in capfd.readouterr().err


def test_form_parser_creates_no_temporary_file(start_server, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", None)
    assert (
        start_server()
        .send_request("POST", "/predict", encode_form(("file", "a", encode_png() + bytes(3_000_000))), **FORM_HEADERS)
        .status
        == 200
    )


def test_stream_cache_isolates_attempts(start_server):
    server, (first_path, second_path) = start_server(), (f"/live/{uuid.uuid4()}" for _ in range(2))
    frames = (
        [(first_path, encode_png())] * 7
        + [(second_path, encode_png(WHITE // 9))] * 2
        + [(first_path, encode_png()), (second_path, encode_png())]
    )
    verdicts = [server.send_request("POST", *frame).body["steady"]["verdict"] for frame in frames]
    assert verdicts == ["low_quality"] * 8 + ["attack", "bona_fide", "attack"]


def test_stream_latches_no_attack_while_face_moves_back(start_server, stub_model):
    server, path = start_server(), f"/live/{uuid.uuid4()}"

    def send_frames(face_fraction, score, frame_count):
        box = (0, 0, 64 * face_fraction, 48 * face_fraction)
        verdict, reason = (classify_score(score, 0.5), None) if score else ("low_quality", "too_close")
        stub_model.fixed_result = Result(verdict, score, 0.5, box, reason)
        results = [server.send_request("POST", path, encode_png()).body["steady"] for _ in range(frame_count)]
        return [result["reason"] or result["verdict"] for result in results]

    assert send_frames(0.7, 0.1, 3)[-1] == "attack"
    assert send_frames(0.8, None, 1) + send_frames(0.7, 0.1, 8) == ["too_close"] * 9
    assert send_frames(0.5, 0.9, 7) + send_frames(0.5, 0.1, 1) == ["too_few_frames"] * 7 + ["too_close"]
    assert send_frames(0.5, 0.9, 8) == ["too_few_frames"] * 7 + ["bona_fide"]
    assert send_frames(0.5, 0.1, 2)[-1] == "attack"
    assert send_frames(0.8, None, 1) + send_frames(0.3, 0.1, 2) == ["too_close", "too_few_frames", "attack"]


def test_stream_reports_dark_frame(start_server):
    server, path = start_server(), f"/live/{uuid.uuid4()}"
    responses = [server.send_request("POST", path, encode_png(rgb)) for rgb in (WHITE, 0 * WHITE)]
    assert [response.body["steady"]["is_dark"] for response in responses] == [False, True]


def test_recorder_appends_clips_and_deletes_only_last(start_server):
    clip = save_video("a.mp4", [WHITE] * 6).read_bytes()
    previous_server = start_server(record="clips")
    assert previous_server.send_request("POST", "/clips?subject=Ann&label=bona_fide&path=../x.mp4", clip).status == 400
    first = previous_server.send_request("POST", "/clips?subject=../Ann&label=bona_fide", clip).body["last"]["path"]
    with pytest.raises(PadError, match="another job"):
        serve(record="clips", port=0)
    previous_server.stop()
    manifest = Path("clips/manifest.csv")
    manifest.write_text(manifest.read_text().strip(), "utf-8-sig", newline="\r\n")  # as a spreadsheet saves it
    server = start_server(record="clips")
    assert server.send_request("DELETE", f"/clips/{first}").status == 422
    for query, body in [
        ("label=bona_fide", clip),
        ("subject=a&label=attack", clip),
        ("subject=a&label=bona_fide&species=print", clip),
        ("subject=a%00&label=bona_fide", clip),
        ("subject=a&label=bona_fide", encode_png()),
        ("subject=a&label=bona_fide", clip[:200]),
        ("subject=a&label=bona_fide", save_video("b.mp4", [WHITE] * 2).read_bytes()),
    ]:
        assert server.send_request("POST", f"/clips?{query}", body).status == 422
    added = [
        server.send_request("POST", "/clips?subject=../ann&label=attack&species=print", clip).body for _ in range(2)
    ]
    second, third = (summary["last"]["path"] for summary in added)
    assert added[1]["people"] == [{"subject": "../ann", "bona_fide": 1, "attack": 2}]
    assert server.send_request("DELETE", f"/clips/{third}", Origin="http://other.test").status == 403
    statuses = [
        server.send_request("DELETE", f"/clips/{name}").status
        for name in ("manifest.csv", second, third, third, second)
    ]
    assert statuses == [422, 422, 200, 422, 422]
    assert [sample.path for sample in read_csv_manifest(Path("clips/manifest.csv"))] == [first, second]
    assert set(os.listdir("clips")) - {".lock"} == {".gitignore", "manifest.csv", first, second}
    assert Path("clips", first).read_bytes() == clip


@pytest.mark.parametrize(
    "manifest_text",
    [
        "path;label;subject;species;group\r\nold.mp4;attack;Ann;print;desk, left\r\n",
        '"path","label","subject","species","group"\n"old.mp4","attack","Ann","print","desk, left"\n',
        "Subject\tPath\tLabel\tSpecies\tGroup\nAnn\told.mp4\tFake\tprint\tdesk, left\n\t\t\t\t\n",
    ],
)
def test_recorder_appends_to_manifest_saved_by_spreadsheet(manifest_text):
    clip = save_video("clips/old.mp4", [WHITE] * 6)
    Path("clips/manifest.csv").write_text(manifest_text, "utf-8-sig", newline="")
    (existing_sample,), recorder = read_csv_manifest(Path("clips/manifest.csv")), Recorder(Path("clips"))
    recorder.add_clip(Upload(io.BytesIO(clip.read_bytes())), {"subject": "Ann", "label": "bona_fide"})
    assert recorder.get_summary()["people"] == [{"subject": "Ann", "bona_fide": 1, "attack": 1}]
    assert read_csv_manifest(Path("clips/manifest.csv"))[1:] == [existing_sample]


def test_serve_rejects_invalid_options_without_side_effects(cli, monkeypatch):
    save_image("photos/a.png", WHITE)
    save_image("labelled/a.png", WHITE).with_name("manifest.csv").write_text("path,label,subject,species,group,split\n")
    causes = {
        "--record photos": "not empty",
        "--record labelled": "record into another directory",
        "--record new --host 0.0.0.0": "loopback only",
        "--record new --allow-host pad.test": "loopback only",
        "--record new --model gone": "no export",
        "--allow-host http://pad.test": "takes a name",
        "--threshold nan": "at most 1",
        "--workers 0": "above 0",
        "--max-mb nan": "above 0",
    }
    for options, cause in causes.items():
        assert cause in cli.fails("serve", "--port", 0, *options.split())
    assert sorted(map(str, Path().rglob("*"))) == [
        "labelled",
        "labelled/a.png",
        "labelled/manifest.csv",
        "photos",
        "photos/a.png",
    ]
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        assert "another --host or --port" in cli.fails("serve", "--port", occupied_socket.getsockname()[1])
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install" in cli.fails("serve")


def test_serve_runs_without_tensorflow_or_opencv_logs_no_request_and_exits_on_sigint(exported):
    program = (
        "import sys; sys.modules.update(tensorflow=None, keras=None, cv2=None); import padtf.cli; padtf.cli.main()"
    )
    command = [sys.executable, "-c", program, "serve", "--model", exported, "--port", "0", "--record", "clips"]
    files = (
        save_image("a.jpg", simulate_frame("live", 901)),
        save_video("a.mp4", add_camera_motion([simulate_frame("live", 901)] * 5)),
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            url = next(line for line in server.stdout if line.startswith("open ")).split()[1]
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            for file in files:
                for route in ("predict", "inspect"):
                    assert json.load(opener.open(url + route, file.read_bytes(), 60))["verdict"] == "bona_fide"
            server.send_signal(signal.SIGINT)
            assert server.wait(20) == 0
        finally:
            server.kill()
        assert [line.split()[0] for line in server.stdout] == ["clips"]
    assert set(os.listdir("clips")) - {".lock"} == {".gitignore", "manifest.csv"}
