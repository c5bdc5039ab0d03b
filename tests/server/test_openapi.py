"""The OpenAPI document agrees with the server's responses."""

import re

import msgspec

from tests.helpers import save_video
from tests.server.test_http import WHITE, encode_png


def test_responses_match_openapi_schemas(start_server, stub_model):
    from padtf.server.openapi import Health, Result

    stub_model.info["warning"] = "a warning"
    server, video = start_server(), save_video("a.mp4", [WHITE - 9 * index for index in range(10)]).read_bytes()
    responses = [(Result, server.send_request("POST", "/predict", body)) for body in (encode_png(), video, b"junk")]
    for schema, response in (*responses, (Health, server.send_request("GET", "/health"))):
        assert msgspec.to_builtins(msgspec.convert(response.body, schema)) == response.body


def test_api_description_and_page_do_not_claim_mask_detection(start_server):
    server = start_server()
    description = server.send_request("GET", "/openapi.json").body["info"]["description"]
    assert re.findall(r"\w+ \w+ mask", description) == ["not detect mask"]
    messages = server.send_request("GET", "/messages.js")
    assert messages.status == 200
    assert "mask" not in messages.body
