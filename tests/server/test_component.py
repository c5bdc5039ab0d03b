"""<padtf-liveness> in Chromium with a simulated head: in the documented integration, and on the server's page."""

import contextlib
import re
import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import pytest
from playwright.sync_api import expect
from starlette.responses import PlainTextResponse

from padtf.runtime.challenge import Pose
from padtf.runtime.results import Result
from padtf.runtime.session_machine import GUIDANCE
from padtf.server.listener import bind_socket, create_server
from tests.docs.markdown import parse_blocks
from tests.helpers import REPOSITORY
from tests.server.browser import click_button, has_no_overflow_at_phone_width, requires_chromium
from tests.server.conftest import API_KEY
from tests.server.simulated_head import HeadModel

pytestmark = requires_chromium
HEAD_SCRIPT = Path(__file__).with_name("simulated_head.js").read_text("utf-8")
EVENT_LOG_SCRIPT = """window.events = [];
for (const type of ["padtf-end", "padtf-error"]) document.addEventListener(type, ({ detail }) => events.push(detail));
"""
TITLE, HINT, BUTTON = (f"padtf-liveness [part={name}]" for name in ("title", "hint", "button"))


@pytest.fixture
def stub_model():
    return HeadModel()


@pytest.fixture
def application(start_server, monkeypatch):
    """The backend and the page of docs/sessions.md, on another origin than the server."""
    monkeypatch.setenv("PADTF_API_KEY", API_KEY)
    monkeypatch.setenv("no_proxy", "*")
    blocks = dict(reversed(parse_blocks((REPOSITORY / "docs/sessions.md").read_text("utf-8"))))  # the first of each
    user, matched_images = SimpleNamespace(id_photo=None, is_verified=None), []
    namespace = {"get_user": lambda _: user, "match_faces": lambda image, _: matched_images.append(image) or True}

    def replace_once(text, old, new):
        assert text.count(old) == 1
        return text.replace(old, new)

    with bind_socket("127.0.0.1", 0, loopback_only=True) as listener:
        origin = f"http://localhost:{listener.getsockname()[1]}"
        server = start_server(allow_origins=[origin], max_active_sessions=1)
        Path("check.html").write_text(replace_once(blocks["html"], "https://pad.example.com/", server.url))
        exec(replace_once(blocks["python"], "http://127.0.0.1:8000/", server.url), namespace)
        namespace["app"].add_route("/{path:path}", lambda _: PlainTextResponse("another page"))
        backend = create_server(namespace["app"])
        thread = threading.Thread(target=backend.run, args=([listener],))
        thread.start()
        yield SimpleNamespace(
            url=f"{origin}/",
            server=server,
            user=user,
            matched_images=matched_images,
            call_padtf=namespace["call_padtf"],
        )
        backend.should_exit = True
        thread.join()


@pytest.fixture
def open_check(open_page, application):
    return lambda script=HEAD_SCRIPT, **options: open_page(
        application, "check", script=script + EVENT_LOG_SCRIPT, other_urls=[application.server.url], **options
    )


@contextlib.contextmanager
def run_https_proxy(server):
    """Serve `server` under /pad/ with a self-signed certificate. Like nginx's default, it rewrites Host."""

    class ProxyHandler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def forward_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
            with contextlib.closing(server.connect()) as connection:
                connection.request(self.command, self.path.removeprefix("/pad"), body or None, headers)
                response = connection.getresponse()
                self.send_response_only(response.status)
                for header in response.getheaders():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(response.read())

        do_GET = do_POST = forward_request

    key_options = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem"
    subprocess.run(f"openssl req -x509 {key_options} -subj /CN=localhost -out certificate.pem".split(), check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("certificate.pem", "key.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), ProxyHandler) as proxy:
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            yield SimpleNamespace(url=f"https://localhost:{proxy.server_port}/pad/")
        finally:
            proxy.shutdown()


@pytest.mark.slow
def test_documented_integration_fails_then_passes_by_keyboard(open_check, application):
    page = open_check()
    assert has_no_overflow_at_phone_width(page)
    page.evaluate("head.direction = -1")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("progressbar", name="Progress")).to_be_visible()
    expect(page.locator(TITLE)).to_have_text("That did not work")
    assert page.evaluate("[events, head.tracks[0].readyState]") == [
        [{"status": "failed", "remainingAttempts": 2}],
        "ended",
    ]
    result = application.call_padtf("GET", f"sessions/{application.user.liveness_id}")
    assert result["reason"] in ("wrong_direction", "moved_late")
    expect(page.get_by_role("link", name="I cannot turn my head")).to_be_visible()

    page.evaluate("Object.assign(head, { direction: 1, noseOffset: 0 })")
    expect(page.get_by_role("button", name="Try again")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{application.url}welcome")
    assert application.user.is_verified is True
    assert [image[:23] for image in application.matched_images] == ["data:image/jpeg;base64,"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")
def test_page_passes_demo_session_behind_https_proxy_with_api_key(start_server, open_page):
    server = start_server(api_key=API_KEY, allow_hosts=["localhost"])
    with run_https_proxy(server) as proxy:
        page = open_page(proxy, script=HEAD_SCRIPT)
        click_button(page, "Session")
        expect(page.locator("#session-status")).to_contain_text("needs its API key")
        page.get_by_label("API key").fill(API_KEY)
        page.keyboard.press("Enter")
        expect(page.locator("padtf-liveness")).to_have_attribute("session-id", re.compile(".+"))
        page.click(BUTTON)
        expect(page.locator("#attempts .code")).to_contain_text("passed · scores 0.88")
        expect(page.locator(TITLE)).to_have_text("Check complete")
        expect(page.locator("padtf-liveness #message")).to_be_focused()
        assert has_no_overflow_at_phone_width(page)
        click_button(page, "I cannot turn my head")
        click_button(page, "Turn the camera on")
        expect(page.locator("#verdict-title")).to_have_text("Live face")
        page.close()


def test_component_waits_for_capacity_shows_guidance_and_reports_errors(open_check, application, stub_model):
    other_session = application.call_padtf("POST", "sessions")
    path, authorization = f"sessions/{other_session['id']}", f"Bearer {other_session['token']}"
    assert application.server.send_request("POST", f"/{path}/attempts", Authorization=authorization).status == 200
    stub_model.fixed_result = Result("low_quality", None, 0.5, reason="too_small")
    set_texts = """;document.addEventListener("readystatechange", () => {
        document.querySelector("padtf-liveness").texts = { move_closer: "<b>Näher" };
    }, { once: true });"""  # before the module has run
    page = open_check(HEAD_SCRIPT + set_texts)
    click_button(page, "Start")
    expect(page.locator(TITLE)).to_have_text("Waiting for the server")
    application.call_padtf("DELETE", path)
    expect(page.locator(HINT)).to_have_text("<b>Näher")
    texts = page.evaluate("document.querySelector('padtf-liveness').texts")
    assert {*GUIDANCE.values(), *get_args(Pose), "hold_still", "face_camera", "turn_less"} <= set(texts)

    click_button(page, "Cancel")
    assert page.evaluate("[events, head.tracks[0].readyState]") == [[], "ended"]
    click_button(page, "Start")
    expect(page.locator(HINT)).to_have_text("<b>Näher")
    page.evaluate("head.tracks[1].stop()")
    expect(page.locator(TITLE)).to_have_text("The camera is not available")
    application.call_padtf("DELETE", f"sessions/{application.user.liveness_id}")
    click_button(page, "Try again")
    expect(page.locator(TITLE)).to_have_text("This check has expired")
    expect(page.locator(BUTTON)).to_be_hidden()
    page.reload()
    application.server.stop()
    click_button(page, "Start")
    expect(page.locator(TITLE)).to_have_text("The server does not respond")
    assert page.evaluate("[events.map((event) => event.code), head.tracks[0].readyState]") == [["network"], "ended"]


def test_blocked_camera_uses_no_attempt(open_check, application):
    page = open_check("", permissions=())
    click_button(page, "Start")
    expect(page.locator(TITLE)).to_have_text("The camera is blocked")
    assert application.call_padtf("GET", f"sessions/{application.user.liveness_id}")["attempts"] == []
