"""The page in Chromium, whose camera plays a file of simulated captures."""

import csv
import os
import threading
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import padtf
from padtf.jobs.prepare import prepare
from padtf.parallel import raise_if_cancelled
from padtf.runtime.results import REASONS, Result
from padtf.server.openapi import LOW_QUALITY_REASONS
from padtf.simulate.frames import simulate_frame
from tests.helpers import add_camera_motion, save_image, save_video
from tests.server.browser import PHONE_VIEWPORT, click_button, has_no_overflow_at_phone_width, requires_chromium
from tests.server.test_clips import encode_clip

pytestmark = requires_chromium


def drop_file(page, file):
    create_transfer = """([name, bytes]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([Uint8Array.fromHex(bytes)], name));
        return transfer;
    }"""
    page.dispatch_event(
        "body", "drop", {"dataTransfer": page.evaluate_handle(create_transfer, [file.name, file.read_bytes().hex()])}
    )


def read_canvas_pixel(page, x, y):
    return page.evaluate("([x, y]) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data]", [x, y])


def test_page_streams_inspects_and_records_clips_that_prepare_reads(start_server, open_page, exported):
    server, model = start_server(model=exported, record="clips"), padtf.load(exported)
    page = open_page(server)
    expect(page.locator("#warning")).to_contain_text("protects nothing")
    click_button(page, "Turn the camera on")
    expect(page.locator("#verdict-code")).to_have_text("bona_fide")
    x1, y1, x2, y2 = model.predict(simulate_frame("live", 901)).box
    assert read_canvas_pixel(page, (x1 + x2) / 2, (y1 + y2) / 2)[3] > 0  # the map
    assert 0 < read_canvas_pixel(page, 630, 470)[3] < 255  # translucent, over the whole scene

    video = save_video("a.mov", add_camera_motion([simulate_frame("print", 902)] * 5), turns=1)
    for file in (save_image("print.jpg", simulate_frame("print", 902)), video):
        drop_file(page, file)
        expect(page.locator("#verdict-code")).to_contain_text(f"{file.name} · attack")
        assert float(page.inner_text("#score")) == pytest.approx(model.predict(file).score, abs=0.005)
        assert page.evaluate("[canvas.width, canvas.height, video.srcObject]") == [640, 480, None]

    click_button(page, "Record")
    click_button(page, "Turn the camera on")
    page.fill("#subject", "=<b>Zoë, A")
    click_button(page, "Record 6 seconds")
    click_button(page, "Cancel")
    expect(page.locator("#recording-status")).to_contain_text("Nothing was saved")
    for species, expected_label in (("", "live"), ("print", "attack (print)")):
        page.select_option("#species", species)
        click_button(page, "Record 6 seconds")
        expect(page.locator("#recording-status")).to_have_text(f"Saved: =<b>Zoë, A, {expected_label}.")
    expect(page.locator("#subject-rows td")).to_have_text(["=<b>Zoë, A", "1", "1"])
    assert has_no_overflow_at_phone_width(page)

    entries = prepare("folder", "clips", records="records").entries
    assert [(entry.sample.label, entry.sample.species, entry.sample.subject) for entry in entries] == [
        ("bona_fide", "", "=<b>zoë, a"),
        ("attack", "print", "=<b>zoë, a"),
    ]
    assert all(8 <= len(entry.frames) <= 16 for entry in entries)  # two a second

    click_button(page, "Delete the last clip")
    expect(page.locator("#subject-rows td")).to_have_text(["=<b>Zoë, A", "1", "0"])
    (row,) = csv.DictReader(Path("clips/manifest.csv").read_text("utf-8").splitlines())
    assert [name for name in sorted(os.listdir("clips")) if name[0] != "."] == [row["path"], "manifest.csv"]


@pytest.mark.slow
def test_page_shows_message_per_reason_and_clears_verdict_when_server_stops(start_server, open_page, stub_model):
    server = start_server()
    page, title = open_page(server), "#verdict-title"
    expect(page.get_by_role("button", name="Record")).to_be_hidden()
    stub_model.fixed_result = Result("no_face", None, 0.5)
    click_button(page, "Turn the camera on")
    titles = {}
    for reason in (*(set(REASONS) - {None, "rig_mismatch"}), "unknown"):
        stub_model.fixed_result = Result("low_quality", None, 0.5, reason=reason)
        expect(page.locator("#verdict-code")).to_have_text(f"low_quality · {reason}")
        titles[reason] = page.inner_text(title)
    assert len(set(titles.values())) == len(titles)
    assert (titles["too_close"], titles["too_dark"]) == ("Move back", "More light")

    score_map = np.repeat([[0.0] * 7 + [1.0] * 7], 14, 0)
    stub_model.fixed_result = Result(
        "attack", 0.1, 0.5, (9, 9, 99, 99), map=score_map, map_box=(200, 100, 600, 300), cues={"a": 0.1}
    )
    expect(page.locator(title)).to_have_text("Attack")
    expect(page.locator("#cues")).to_have_text("a cue0.10")
    actual_colors = [read_canvas_pixel(page, *point) for point in ((250, 200), (550, 200), (250, 350))]
    assert np.allclose(actual_colors, [[230, 60, 20, 100], [0, 130, 230, 100], [0, 0, 0, 0]], atol=3)

    stub_model.fixed_result = Result("bona_fide", 0.9, 0.5, (9, 9, 99, 99))
    expect(page.locator("#cues")).to_have_text("a cue\N{EN DASH}")
    expect(page.locator(title)).to_have_text("Attack")  # A stream's attack verdict is latched.
    click_button(page, "Start again")
    expect(page.locator(title)).to_have_text("Live face")
    assert has_no_overflow_at_phone_width(page)
    server.stop()
    expect(page.locator(title)).to_have_text("No verdict")


@pytest.mark.parametrize(
    ("script", "expected_title"),
    [
        ("", "The camera is blocked"),
        (
            "navigator.mediaDevices.getUserMedia = async () => { throw new DOMException('', 'NotFoundError') }",
            "No camera",
        ),
        ("delete Navigator.prototype.mediaDevices", "HTTPS"),
    ],
    ids=["denied", "missing", "insecure"],
)
def test_page_shows_camera_error_and_still_accepts_files(start_server, open_page, script, expected_title):
    page = open_page(start_server(), permissions=(), script=script)
    click_button(page, "Turn the camera on")
    expect(page.locator("#notice-title")).to_contain_text(expected_title)
    Path("<i>.jpg").write_text("junk")
    page.set_input_files("#file-input", "<i>.jpg")
    expect(page.locator("#verdict-text")).to_have_text("Not an image or a video in a known format.")
    expect(page.locator("#notice-text")).to_have_text("<i>.jpg")


@pytest.mark.slow
def test_page_shows_message_and_frame_position_for_each_file_reason(start_server, open_page, stub_model, monkeypatch):
    page, file = open_page(start_server()), save_video("a.mp4", [np.full((48, 64, 3), 255, np.uint8)] * 5)
    for reason in LOW_QUALITY_REASONS:
        result = Result("low_quality", None, 0.5, reason=reason, frame=3, frame_time=0.3)
        monkeypatch.setattr(stub_model, "predict", lambda *_, result=result, **__: result)
        drop_file(page, file)
        expect(page.locator("#verdict-code")).to_have_text(f"a.mp4 · low_quality · {reason} · frame 3 at 0.30 s")
        assert page.inner_text("#verdict-title") != "Cannot judge"


def test_page_cancels_request_on_leaving_file_tab(start_server, open_page, stub_model, monkeypatch):
    started, stopped = threading.Event(), threading.Event()

    def predict_until_cancelled(*_, **__):
        started.set()
        try:
            while not stopped.wait(0.005):
                raise_if_cancelled()
        finally:
            stopped.set()

    monkeypatch.setattr(stub_model, "predict", predict_until_cancelled)
    page = open_page(start_server())
    drop_file(page, save_image("a.png", np.zeros((9, 9, 3), np.uint8)))
    assert started.wait(10)
    click_button(page, "Camera")
    assert stopped.wait(10)
    expect(page.locator("#verdict-title")).to_have_text("The camera is off")


def test_page_clears_verdict_while_server_hangs(start_server, open_page, stub_model):
    stub_model.fixed_result = Result("bona_fide", 0.9, 0.5)
    page = open_page(start_server())
    click_button(page, "Turn the camera on")
    expect(page.locator("#verdict-title")).to_have_text("Live face")
    pending_routes = []
    page.route("**/live/*", lambda route: pending_routes.append(route))
    expect(page.locator("#verdict-text")).to_contain_text("too slow")
    expect(page.locator("#verdict-title")).to_have_text("No verdict")
    with page.expect_request("**/live/*"):
        pending_routes[0].continue_()
    assert page.inner_text("#verdict-title") == "No verdict"  # The late response is about an old frame.


def test_page_keeps_focus_and_result_and_explains_dark_image_and_directory(start_server, open_page, stub_model):
    page = open_page(start_server())
    for pressed_name, focused_name in (("Turn the camera on", "Start again"), ("camera off", "Turn the camera on")):
        page.get_by_role("button", name=pressed_name).press("Enter")
        expect(page.get_by_role("button", name=focused_name)).to_be_focused()
    stub_model.fixed_result = Result("no_face", None, 0.5)
    for level, expected_title in ((128, "No face"), (0, "Too dark")):
        drop_file(page, save_image("a.png", np.full((9, 9, 3), level, np.uint8)))
        expect(page.locator("#verdict-title")).to_have_text(expected_title)
    expect(page.get_by_role("button", name="Choose another file")).to_be_focused()
    page.click("nav [data-mode=file]")
    assert page.inner_text("#verdict-title") == "Too dark"

    drag_data = {"items": [], "files": [os.getcwd()], "dragOperationsMask": 1}
    devtools = page.context.new_cdp_session(page)
    for event_type in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": event_type, "x": 200, "y": 200, "data": drag_data})
    expect(page.locator("#verdict-text")).to_contain_text("That is a folder")


def test_page_validates_name_before_recording_and_keeps_unsaved_clip(start_server, open_page):
    clip = encode_clip(np.arange(18) / 3, "safari")
    instant_recorder_script = f"""
        const getRealTime = performance.now.bind(performance);
        performance.now = () => 20 * getRealTime();
        window.recordingCount = 0;
        window.MediaRecorder = class {{
            start() {{ recordingCount++; setTimeout(() => this.onstart()); }}
            stop() {{
                this.ondataavailable({{ data: Uint8Array.fromHex("{clip.hex()}") }});
                this.onstop();
            }}
        }};"""
    page = open_page(start_server(record="clips"), script=instant_recorder_script)
    page.set_viewport_size(PHONE_VIEWPORT)
    status = page.locator("#recording-status")
    click_button(page, "Record")
    click_button(page, "Turn the camera on")
    page.fill("#subject", "a\u202eb")
    click_button(page, "Record 6 seconds")
    expect(status).to_contain_text("must be printable")
    assert page.evaluate("recordingCount") == 0

    manifest_path = Path("clips/manifest.csv")
    manifest_path.rename("manifest.bak")
    page.fill("#subject", "a\u200cb")
    click_button(page, "Record 6 seconds")
    expect(status).to_contain_text("Not saved")
    expect(status).to_be_in_viewport(ratio=1)
    expect(page.locator("#save")).to_be_in_viewport()
    expect(page.locator("#record")).to_be_focused()
    Path("manifest.bak").rename(manifest_path)
    click_button(page, "Retry saving")
    expect(status).to_contain_text("Saved: a")
    expect(page.locator("#save")).to_be_hidden()
    assert [row["subject"] for row in csv.DictReader(manifest_path.read_text("utf-8").splitlines())] == ["a\u200cb"]


def test_api_page_renders_document_and_shows_latest_response(start_server, open_page):
    page = open_page(start_server(), "docs")
    expect(page.locator("h2")).to_contain_text(["Try it", "POST /predict", "GET /health", "POST /sessions", "Result"])
    file = save_image("a.png", np.full((9, 9, 3), 255, np.uint8))
    page.set_input_files("#file", file)
    expect(page.locator("#response")).to_contain_text('"verdict": "bona_fide"')
    page.route("**/predict", lambda _: None, times=1)  # never answered
    with page.expect_request("**/predict"):
        page.set_input_files("#file", file)
    with page.expect_event("requestfailed"):
        page.set_input_files("#file", {"name": "b.png", "mimeType": "image/png", "buffer": b"junk"})
    expect(page.locator("#response")).to_contain_text('HTTP 422 { "path": "b.png", "verdict": "error"')
    assert has_no_overflow_at_phone_width(page)
