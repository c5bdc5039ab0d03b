"""`padtf serve`: the HTTP API and the web page."""

from __future__ import annotations

import contextlib
import math
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from padtf.errors import ConfigurationError, DeploymentWarning
from padtf.extras import require_extras
from padtf.files.directories import lock_directory
from padtf.files.paths import require_local_path
from padtf.logging_utils import emit_warning, logger
from padtf.model_loader import load_export
from padtf.parallel import thread_pool

MAX_DEFAULT_WORKERS = 8  # Each worker has an interpreter, with a copy of the model's weights.
ACTIVE_SESSIONS_PER_WORKER = 2  # Beyond the server's capacity, frames are delayed and every session fails.


@require_extras("serve", feature="serve")
def serve(
    model: str | Path | None = None,
    *,
    threshold: float | None = None,
    port: int = 8000,
    host: str = "127.0.0.1",
    allow_hosts: Sequence[str] = (),
    allow_origins: Sequence[str] = (),
    api_key: str | None = None,
    record: str | Path | None = None,
    workers: int | None = None,
    queue: int = 32,
    max_mb: float = 50,
    timeout: float = 30,
    session_timeout: float = 300,
    max_sessions: int = 1000,
    max_active_sessions: int | None = None,
    started: Callable[[str, Callable[[], None]], None] | None = None,
) -> None:
    """Serve predictions over HTTP until Ctrl-C.

    Args:
        model: The local export to serve. The default is that of `padtf.load`.
        threshold: Overrides the export's thresholds.
        port: The TCP port; 0 selects a free one.
        host: The address to listen on.
        allow_hosts: Additional names to accept in the Host and Origin headers.
        allow_origins: The origins of the pages that may load the web component and send a session's frames.
        api_key: The key that the session routes require, and that then protects the prediction routes too. The default
            is the environment variable PADTF_API_KEY.
        record: A directory for labelled clips from the page. Requires a loopback `host`.
        workers: The number of inference threads. The default is the CPU count, up to MAX_DEFAULT_WORKERS.
        queue: The number of requests that may wait for a worker.
        max_mb: The maximum size of a request body, in megabytes.
        timeout: The processing time limit for each request, in seconds.
        session_timeout: The time from a session's creation to its deadline, in seconds.
        max_sessions: The number of sessions that may be in memory.
        max_active_sessions: The number of sessions that may send frames concurrently. The default is
            ACTIVE_SESSIONS_PER_WORKER times `workers`.
        started: Called with the server's URL and a function that stops the server, once the socket is bound.

    Raises:
        ConfigurationError: An argument is invalid, the address cannot be bound, or `record` is in use.
        PadError: The model or the manifest in `record` cannot be loaded.
    """
    from padtf.server.app import create_app
    from padtf.server.listener import bind_socket, create_server, get_server_url, is_loopback
    from padtf.server.recorder import Recorder, require_recording_directory
    from padtf.server.request_limits import RequestLimits, RequestQueue
    from padtf.server.security import API_KEY_VARIABLE, AccessPolicy
    from padtf.server.session_store import SessionLimits, SessionStore

    workers = min(os.process_cpu_count() or 1, MAX_DEFAULT_WORKERS) if workers is None else workers
    if max_active_sessions is None:
        max_active_sessions = ACTIVE_SESSIONS_PER_WORKER * workers
    for option, value, is_valid, requirement in (
        ("--workers", workers, workers >= 1, "above 0"),
        ("--queue", queue, queue >= 0, "at least 0"),
        ("--max-mb", max_mb, 0 < max_mb < math.inf, "finite and above 0"),
        ("--timeout", timeout, timeout > 0, "above 0"),
        ("--session-timeout", session_timeout, 0 < session_timeout <= 86400, "above 0 and at most 86400"),
        ("--max-sessions", max_sessions, max_sessions >= 1, "above 0"),
        ("--max-active-sessions", max_active_sessions, max_active_sessions >= 1, "above 0"),
    ):
        if not is_valid:
            raise ConfigurationError(f"{option} must be {requirement}, got {value}")
    api_key = os.environ.get(API_KEY_VARIABLE) if api_key is None else api_key
    policy = AccessPolicy(host, allow_hosts, allow_origins, api_key)
    if record and allow_hosts:
        raise ConfigurationError("--record writes to the server's disk, so it is for loopback only: omit --allow-host")
    model = model and require_local_path(model, "--model")
    recording_directory = require_local_path(record, "--record") if record else None
    with contextlib.ExitStack() as stack:
        # Validate the port and the directory before loading the model, which may need a download.
        listener = stack.enter_context(bind_socket(host, port, loopback_only=bool(record)))
        if recording_directory:
            require_recording_directory(recording_directory)
        exported_model, recorder = load_export(model, threshold=threshold), None
        if recording_directory:
            if exported_model.geometry.rig:
                raise ConfigurationError(f"--record supports one camera, but --model {model} is a stereo model")
            stack.enter_context(lock_directory(recording_directory))
            recorder = Recorder(recording_directory)
        limits = RequestLimits(workers, queue, round(max_mb * 10**6), timeout)
        request_queue = RequestQueue(limits, stack.enter_context(thread_pool(workers)))
        session_store = SessionStore(exported_model, SessionLimits(max_sessions, max_active_sessions, session_timeout))
        server = create_server(create_app(exported_model, request_queue, policy, session_store, recorder))
        url = get_server_url(listener)
        if exported_model.info["warning"]:
            logger.warning(exported_model.info["warning"])
        if not is_loopback(listener) and not policy.has_api_key:
            emit_warning(
                f"other machines can reach this server, and it has no authentication: set {API_KEY_VARIABLE}",
                DeploymentWarning,
            )
        logger.info(f"open {url} for the page, or POST a file to {url}predict; Ctrl-C stops")
        if record:
            logger.info(f"clips go to {record}; afterwards, run `padtf prepare --dataset folder --root {record}`")
        # Each corrupt upload would add a log line, and an entry to Python's registry of shown warnings.
        warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
        if started:
            started(url, lambda: setattr(server, "should_exit", True))
        with contextlib.suppress(KeyboardInterrupt):  # the normal shutdown
            server.run([listener])
