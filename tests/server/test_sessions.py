"""The session routes over HTTP, with a simulated head and a manually advanced clock."""

import base64
import io
import json
import threading
import time
import uuid
import weakref
from datetime import UTC, datetime
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from PIL import Image

from padtf.geometry import Geometry
from padtf.server import session_schemas, session_store
from tests.server.conftest import API_KEY
from tests.server.simulated_head import NOSE_OFFSETS, HeadModel, encode_head

FRAMES = {pose: encode_head(pose) for pose in NOSE_OFFSETS}
FRAME_SECONDS, REACTION_FRAME_COUNT = 0.25, 3
APP_ORIGIN = "https://app.test"


@pytest.fixture
def stub_model():
    return HeadModel()


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(session_store, "monotonic", lambda: clock.seconds)
    monkeypatch.setattr(session_store, "SWEEP_INTERVAL_SECONDS", 0.01)
    return clock


@pytest.fixture
def server(start_server):
    return start_server(api_key=API_KEY, allow_origins=[APP_ORIGIN])


class SessionClient:
    """Creates a session as a backend, and then acts as its client."""

    def __init__(self, server, clock, path="/sessions", **options):
        self._server, self._clock = server, clock
        response = send_with_token(server, "POST", path, API_KEY, json.dumps(options))
        assert response.status == 201
        self.details, self.token, self.path = response.body, response.body["token"], f"/sessions/{response.body['id']}"

    def start_attempt(self):
        return send_with_token(self._server, "POST", f"{self.path}/attempts", self.token)

    def send_frame(self, body=FRAMES["center"], **headers):
        self._clock.seconds += FRAME_SECONDS
        return send_with_token(self._server, "POST", f"{self.path}/frames", self.token, body, **headers)

    def run_attempt(self, *, is_following=True):
        """Return the response bodies, up to the end of the attempt."""
        states, poses = [self.start_attempt().body], ["center"] * REACTION_FRAME_COUNT
        while states[-1]["status"] == "running":
            states.append(self.send_frame(FRAMES[poses[-REACTION_FRAME_COUNT]]).body)
            poses.append(states[-1]["instruction"] if is_following else "center")
        return states

    def read_result(self, method="GET"):
        return send_with_token(self._server, method, self.path, API_KEY)


def send_with_token(server, method, path, token, body=None, **headers):
    return server.send_request(method, path, body, Authorization=f"Bearer {token}", **headers)


def wait_until(predicate):
    deadline = time.monotonic() + 10
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_passed_session_returns_reference_image_to_backend_only(server, clock):
    client = SessionClient(server, clock)
    assert (client.read_result().body["status"], client.read_result().body["reference_image"]) == ("running", None)
    states, result = client.run_attempt(), client.read_result().body
    assert {state["instruction"] for state in states} == {*NOSE_OFFSETS, None}
    assert {key for state in states for key in state} == {
        *("status", "instruction", "guidance", "progress", "is_holding", "remaining_attempts")
    }
    assert (states[-1]["status"], states[-1]["remaining_attempts"]) == ("passed", 0)
    assert (result["status"], result["reason"], set(result["scores"])) == ("passed", None, {HeadModel.score})
    jpeg = base64.b64decode(result["reference_image"].removeprefix("data:image/jpeg;base64,"))
    actual, expected = (np.asarray(Image.open(io.BytesIO(data)), float) for data in (jpeg, FRAMES["center"]))
    assert abs(actual - expected).max() < 50  # A moved nose differs by over 100.
    assert client.start_attempt().body == client.send_frame(b"ignored").body == states[-1]
    assert client.read_result().body == result
    for schema, body in (("NewSession", client.details), ("ClientState", states[-1]), ("SessionResult", result)):
        assert msgspec.to_builtins(msgspec.convert(body, getattr(session_schemas, schema))) == body
    assert client.read_result("DELETE").body == result
    assert [client.read_result("DELETE").status, client.read_result().status, client.send_frame().status] == [404] * 3


def test_attempts_are_limited_and_client_cannot_distinguish_failure_reasons(server, clock, stub_model):
    client = SessionClient(server, clock, max_attempts=2)
    assert client.run_attempt(is_following=False)[-1]["remaining_attempts"] == 1
    assert client.send_frame().body["status"] == "failed"  # Frames do not start another attempt.
    assert client.read_result().body["status"] == "running"
    stub_model.score = 0.125
    states = client.run_attempt()
    assert (states[-1]["status"], states[-1]["remaining_attempts"]) == ("failed", 0)
    assert "attack" not in json.dumps(states)
    stub_model.score = HeadModel.score
    assert client.run_attempt() == states[-1:]
    result = client.read_result().body
    assert (result["status"], result["reason"], result["reference_image"]) == ("failed", "attack", None)
    assert [attempt["reason"] for attempt in result["attempts"]] == ["moved_late", "attack"]


def test_restarted_and_abandoned_attempts_count(server, clock):
    client = SessionClient(server, clock)
    assert [client.start_attempt().body["remaining_attempts"] for _ in range(2)] == [2, 2]  # a repeated request
    client.send_frame()
    assert client.start_attempt().body["remaining_attempts"] == 1
    clock.seconds += 10
    assert client.send_frame().body["status"] == "expired"
    client.run_attempt()
    assert [attempt["status"] for attempt in client.read_result().body["attempts"]] == ["expired", "expired", "passed"]


def test_token_grants_access_to_own_frames_only(server, clock):
    client, other_client = SessionClient(server, clock), SessionClient(server, clock)
    backend_routes = [("POST", "/sessions"), ("GET", client.path), ("DELETE", client.path), ("POST", "/predict")]
    backend_routes += [("POST", path) for path in ("/inspect", f"/live/{uuid.uuid4()}", "/demo/sessions")]
    backend_routes += [("GET", f"/demo{client.path}")]
    for method, path in backend_routes:
        responses = [send_with_token(server, method, path, token) for token in (client.token, "", API_KEY[:-1], "é")]
        assert {response.status for response in (*responses, server.send_request(method, path))} == {401}
    for path in (f"{client.path}/frames", f"{client.path}/attempts"):
        for token in (other_client.token, API_KEY, client.details["id"], ""):
            response = send_with_token(server, "POST", path, token)
            assert (response.status, response.body["status"]) == (401, "error")
    assert client.read_result().body["attempts"] == []
    assert send_with_token(server, "POST", "/predict", API_KEY, FRAMES["center"]).body["verdict"] == "bona_fide"
    assert server.send_request("GET", "/health").body["authentication"] is True


def test_token_expires_at_deadline_and_result_at_expiry(start_server, clock):
    server = start_server(api_key=API_KEY, session_timeout=100)
    unused_client, passed_client, running_client = (SessionClient(server, clock) for _ in range(3))
    deadline, expiry = (datetime.fromisoformat(unused_client.details[key]) for key in ("deadline", "expires_at"))
    assert 80 < (deadline - datetime.now(UTC)).total_seconds() <= 100
    assert (expiry - deadline).total_seconds() == 60
    passed_client.run_attempt()
    clock.seconds = 99.5
    assert running_client.send_frame().body["status"] == "running"
    clients = unused_client, passed_client, running_client
    assert {response.status for client in clients for response in (client.send_frame(), client.start_attempt())} == {
        410
    }
    clock.seconds = 159.5
    assert [client.read_result().body["status"] for client in clients] == ["expired", "passed", "expired"]
    clock.seconds = 160
    assert {client.read_result().status for client in clients} == {404}


def test_frame_in_progress_blocks_second_frame_and_cannot_outlive_deadline(server, clock, stub_model, monkeypatch):
    client, started, release = SessionClient(server, clock), threading.Event(), threading.Event()
    predict_frame = stub_model.predict_frame
    monkeypatch.setattr(
        stub_model, "predict_frame", lambda *inputs: (started.set(), release.wait(20), predict_frame(*inputs))[-1]
    )
    connection = server.connect()
    connection.request("POST", f"{client.path}/frames", FRAMES["center"], {"Authorization": f"Bearer {client.token}"})
    assert started.wait(20)
    assert client.send_frame().status == 409
    clock.seconds = 300
    release.set()
    assert server.read_response(connection).status == 410
    assert client.read_result().body["status"] == "expired"


def test_memory_is_released_without_further_requests(server, clock, stub_model, monkeypatch):
    def track_instances(owner, factory_name):
        instances, factory = weakref.WeakSet(), getattr(owner, factory_name)

        def create_instance(*arguments, **options):
            instances.add(instance := factory(*arguments, **options))
            return instance

        monkeypatch.setattr(owner, factory_name, create_instance)
        return instances

    frame_holders = track_instances(stub_model, "start_session")
    stored_sessions = track_instances(session_store, "StoredSession")
    SessionClient(server, clock).run_attempt()
    SessionClient(server, clock).send_frame()
    assert (len(frame_holders), len(stored_sessions)) == (1, 2)
    clock.seconds += 10
    wait_until(lambda: not frame_holders)
    assert len(stored_sessions) == 2
    clock.seconds += 350
    wait_until(lambda: not stored_sessions)


def test_session_limits_return_503_and_recover(start_server, clock):
    server = start_server(api_key=API_KEY, max_sessions=2, max_active_sessions=1)
    first_client, second_client = SessionClient(server, clock), SessionClient(server, clock)
    assert first_client.send_frame().status == 200
    responses = send_with_token(server, "POST", "/sessions", API_KEY), second_client.send_frame()
    for response in (*responses, second_client.start_attempt()):
        assert (response.status, response.headers["Retry-After"]) == (503, "1")
    assert first_client.read_result("DELETE").body["status"] == "expired"
    assert second_client.start_attempt().body["remaining_attempts"] == 2
    assert send_with_token(server, "POST", "/sessions", API_KEY).status == 201


def test_invalid_frames_and_options_are_rejected(server, clock):
    client = SessionClient(server, clock)
    frames = [b"", b"junk", FRAMES["center"][:700], encode_head(image_format="PNG"), encode_head(size=(1281, 960))]
    assert [client.send_frame(frame).status for frame in frames] == [422] * len(frames)
    assert client.send_frame(FRAMES["center"].ljust(10**6 + 1)).status == 413
    assert send_with_token(server, "POST", f"{client.path}/frames?timestamp=1", client.token, b"x").status == 400
    assert client.send_frame(encode_head(size=(1280, 960))).body["status"] == "running"
    for body in ('{"max_attempts": 0}', '{"max_attempts": 11}', '{"max_attempts": "2"}', '{"threshold": 0}', "["):
        assert send_with_token(server, "POST", "/sessions", API_KEY, body).status == 400
    assert send_with_token(server, "POST", "/sessions", API_KEY, " " * 1001).status == 413


def test_stereo_model_has_no_sessions(server, stub_model):
    stub_model.geometry = Geometry(rig=SimpleNamespace())
    assert "stereo rig" in send_with_token(server, "POST", "/sessions", API_KEY).body["reason"]


def test_allowed_origin_reaches_only_client_routes(start_server, clock):
    server = start_server(api_key=API_KEY, allow_origins=["HTTPS://App.test:443/"])
    client = SessionClient(server, clock)

    def get_cors_result(response):
        return response.status, response.headers["Access-Control-Allow-Origin"]

    def send_preflight(path, origin):
        headers = {"Access_Control_Request_Method": "POST", "Access_Control_Request_Headers": "authorization"}
        return get_cors_result(server.send_request("OPTIONS", path, Origin=origin, **headers))

    assert send_preflight(f"{client.path}/frames", APP_ORIGIN) == (200, APP_ORIGIN)
    assert send_preflight("/sessions", APP_ORIGIN) == (405, None)
    assert send_with_token(server, "OPTIONS", f"{client.path}/attempts", client.token).status == 405
    assert get_cors_result(client.send_frame(Origin=APP_ORIGIN)) == (200, APP_ORIGIN)
    assert get_cors_result(client.send_frame(b"junk", Origin=APP_ORIGIN)) == (422, APP_ORIGIN)
    assert client.send_frame(Origin=APP_ORIGIN, Host="other.test").status == 403
    for origin in ("http://app.test", "https://app.test:8443", "https://app.test.other.test", "null"):
        assert send_preflight(f"{client.path}/frames", origin) == (400, None)
        assert get_cors_result(client.send_frame(Origin=origin)) == (403, None)
    for method, path in (("POST", "/sessions"), ("GET", client.path), ("POST", "/predict"), ("GET", "/main.js")):
        assert get_cors_result(send_with_token(server, method, path, API_KEY, Origin=APP_ORIGIN)) == (403, None)


def test_server_without_key_has_only_demo_sessions(start_server, clock):
    server = start_server()
    client = SessionClient(server, clock, "/demo/sessions")
    client.run_attempt()
    for method, path in (("POST", "/sessions"), ("GET", client.path), ("DELETE", client.path)):
        response = send_with_token(server, method, path, "")
        assert (response.status, "PADTF_API_KEY" in response.body["reason"]) == (403, True)
    result = server.send_request("GET", f"/demo{client.path}").body
    assert (list(result), result["attempts"][0]["status"]) == (["attempts"], "passed")


def test_demo_and_backend_sessions_are_separate(server, clock):
    assert SessionClient(server, clock, "/demo/sessions").read_result().status == 404
    assert send_with_token(server, "GET", f"/demo{SessionClient(server, clock).path}", API_KEY).status == 404


def test_serve_reads_and_validates_key_from_environment(start_server, cli, monkeypatch):
    assert "require PADTF_API_KEY" in cli.fails("serve", "--port", 0, "--allow-origin", APP_ORIGIN)
    for invalid_key in ("", "short-secret", "a secret that has spaces"):
        monkeypatch.setenv("PADTF_API_KEY", invalid_key)
        message = cli.fails("serve", "--port", 0)
        assert "at least 16" in message
        assert "secret" not in message
    monkeypatch.setenv("PADTF_API_KEY", API_KEY)
    for origin in ("*", "app.test", "https://*.test", "https://app.test/check", "null"):
        assert "takes an origin" in cli.fails("serve", "--port", 0, "--allow-origin", origin)
    for option in ("--session-timeout", "--max-sessions", "--max-active-sessions"):
        assert f"{option} must be above 0" in cli.fails("serve", "--port", 0, option, 0)
    assert send_with_token(start_server(), "POST", "/sessions", API_KEY).status == 201
