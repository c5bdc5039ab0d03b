"""The accepted request encodings, and status 400 for input that would otherwise be ignored."""

import base64
import json
import uuid
from types import SimpleNamespace

import pytest

from padtf.geometry import Geometry
from tests.server.test_http import FORM_HEADERS, WHITE, encode_form, encode_png

JSON_HEADERS = {"Content_Type": "application/json"}


def encode_data_url(content):
    return "data:image/png;base64," + base64.b64encode(content).decode()


def encode_text_field(name, value):
    return f'--edge\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{value}\r\n'.encode()


def test_unknown_query_parameters_return_400_on_every_route(start_server):
    server, image = start_server(record="clips"), encode_png()
    routes = [("POST", path, image) for path in ("/predict", "/inspect", f"/live/{uuid.uuid4()}", "/clips")]
    routes += [("GET", path, None) for path in ("/", "/docs", "/main.js", "/health", "/openapi.json", "/clips")]
    for method, path, body in (*routes, ("DELETE", "/clips/a.mp4", None)):
        response = server.send_request(method, f"{path}?threshold=0.999", body)
        assert (response.status, response.body["verdict"]) == (400, "error"), path
        assert "padtf serve --threshold" in response.body["reason"]
    assert "'rotation'" in server.send_request("POST", "/predict?rotation", image).body["reason"]
    assert server.send_request("POST", "/clips?subject=a&subject=b&label=bona_fide", image).status == 400
    assert server.send_request("GET", "/health", '{"threshold": 0.999}', **JSON_HEADERS).status == 400


@pytest.mark.parametrize("path", ["/predict", "/inspect", f"/live/{uuid.UUID(int=1)}", "/clips"])
def test_unknown_form_fields_and_json_keys_return_400(start_server, path):
    server, image = start_server(record="clips"), encode_png()
    data_url = encode_data_url(image)
    for body, headers, expected in [
        (encode_text_field("rotation", 90) + encode_form(("file", "a.png", image)), FORM_HEADERS, "rotation"),
        (json.dumps({"file": data_url, "rotation": 90}), JSON_HEADERS, "rotation"),
        (json.dumps({"file": data_url, "left": data_url}), JSON_HEADERS, "2 files"),
        ("rotation=90", {"Content_Type": "application/x-www-form-urlencoded"}, "multipart/form-data"),
    ]:
        response = server.send_request("POST", path, body, **headers)
        assert response.status == 400
        assert expected in response.body["reason"]


def test_single_file_routes_reject_a_stereo_pair(start_server):
    server, pair = start_server(record="clips"), encode_form(("left", "l", encode_png()), ("right", "r", encode_png()))
    assert [
        server.send_request("POST", path, pair, **FORM_HEADERS).status for path in (f"/live/{uuid.uuid4()}", "/clips")
    ] == [400, 400]


def test_data_url_returns_same_result_as_file(start_server):
    server, image = (
        start_server(),
        encode_png(WHITE // 3) + bytes(2**20),
    )  # over Starlette's default limit for a text field
    expected, data_url = server.send_request("POST", "/predict", image).body, encode_data_url(image)
    assert expected["score"] == pytest.approx(1 / 3)
    for body, headers in [
        (data_url + "\n", {}),
        (json.dumps({"file": data_url}), JSON_HEADERS),
        (json.dumps({"file": data_url}), {"Content_Type": "text/plain"}),
        (json.dumps(data_url), JSON_HEADERS),
        (encode_text_field("file", data_url) + encode_form(), FORM_HEADERS),
        (image, JSON_HEADERS),
    ]:
        assert server.send_request("POST", "/predict", body, **headers).body == expected


def test_json_body_accepts_stereo_pair(start_server, stub_model):
    stub_model.geometry = Geometry(rig=SimpleNamespace(size=(64, 48), validate_frame_sizes=lambda *_: None))
    body = json.dumps({"right": encode_data_url(encode_png()), "left": encode_data_url(encode_png(0 * WHITE))})
    assert start_server().send_request("POST", "/predict", body, **JSON_HEADERS).body["score"] == 1


def test_client_text_is_never_opened_as_a_path_or_echoed(start_server):
    server, data_url = (
        start_server(),
        encode_data_url(encode_png()),
    )  # `encode_png` also writes a.png to the working directory
    base64_payload = data_url.partition(",")[2]
    bodies = [{"file": "a.png"}, "a.png", {"file": base64_payload}, {data_url: 1}, {"file": 1}, {}, [data_url]]
    requests = [(400, json.dumps(body), JSON_HEADERS) for body in bodies] + [
        (400, json.dumps({"file": data_url})[:-5], JSON_HEADERS),
        (400, b'{"file": "\xff"}', JSON_HEADERS),
        (400, encode_text_field("file", "a.png") + encode_form(), FORM_HEADERS),
        (400, encode_text_field(data_url, "") + encode_form(), FORM_HEADERS),
        (400, "data:image/png," + base64_payload, {}),
        (422, data_url + "!", {}),
    ]
    for expected_status, body, headers in requests:
        response = server.send_request("POST", "/predict", body, **headers)
        assert (response.status, response.body["verdict"]) == (expected_status, "error"), body
        assert base64_payload[:20] not in response.body["reason"]


def test_origin_error_mentions_allow_host(start_server):
    assert "--allow-host" in start_server().send_request("GET", "/health", Origin="http://other.test").body["reason"]
