"""The server's liveness sessions: their tokens, attempts, deadlines and limits.

Only the event loop's thread changes this state. A worker calls `Attempt.process_frame`, and the loop then commits it.
"""

from __future__ import annotations

import asyncio
import secrets
import threading
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from time import monotonic

import numpy as np
from starlette.exceptions import HTTPException

from padtf.runtime.model import ExportedModel
from padtf.runtime.session import Session
from padtf.runtime.session_machine import SessionState, Status
from padtf.server.responses import encode_jpeg

IDLE_TIMEOUT_SECONDS = 10.0  # An attempt without a frame for this long has been abandoned.
RESULT_RETENTION_SECONDS = 60.0  # After the deadline, so that a last-second result can still be read.
SWEEP_INTERVAL_SECONDS = 1.0


@dataclass(frozen=True)
class SessionLimits:
    max_session_count: int  # in memory, in any state
    max_active_count: int  # with a running attempt
    timeout_seconds: float  # from a session's creation to its deadline


@dataclass(frozen=True)
class AttemptSnapshot:
    state: SessionState
    scores: tuple[float, ...] = ()
    reference_jpeg: bytes | None = None


class Attempt:
    """One random challenge. When it ends, it releases its `Session`, which holds a decoded frame."""

    def __init__(self, session: Session) -> None:
        self.snapshot = AttemptSnapshot(session.state)
        self.has_frames = False
        self.idle_deadline = monotonic() + IDLE_TIMEOUT_SECONDS
        self._session: Session | None = session
        self._update_lock = threading.Lock()  # A worker may still process the frame of a disconnected client.

    @property
    def is_running(self) -> bool:
        return self._session is not None

    def process_frame(self, rgb: np.ndarray) -> AttemptSnapshot:
        """Run the model on `rgb`, with the server's clock as its timestamp. Call it from a worker thread."""
        with self._update_lock:
            if (session := self._session) is None:
                return self.snapshot
            state, image = session.update(rgb, monotonic()), session.reference_image
            return AttemptSnapshot(state, session.scores, None if image is None else encode_jpeg(image))

    def commit(self, snapshot: AttemptSnapshot) -> None:
        """Store `snapshot`, unless the attempt has ended in the meantime."""
        if self.is_running:
            self.snapshot, self.has_frames = snapshot, True
            self.idle_deadline = monotonic() + IDLE_TIMEOUT_SECONDS
            if snapshot.state.status != "running":
                self._session = None

    def expire(self) -> None:
        state = SessionState("expired", None, progress=self.snapshot.state.progress)
        self.commit(AttemptSnapshot(state, self.snapshot.scores))


class StoredSession:
    """Up to `max_attempts` attempts under one client token.

    Attributes:
        is_demo: Whether the server's own page created it. No backend route returns such a session.
        is_receiving_frame: Whether a frame request is in progress.
    """

    def __init__(self, max_attempts: int, timeout_seconds: float, *, is_demo: bool) -> None:
        self.id, self.token = secrets.token_hex(16), secrets.token_urlsafe(32)
        self.max_attempts, self.is_demo = max_attempts, is_demo
        self.attempts: list[Attempt] = []
        self.is_receiving_frame = False
        # The datetimes are only reported. The monotonic clock decides.
        self.deadline = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=timeout_seconds)
        self.expires_at = self.deadline + timedelta(seconds=RESULT_RETENTION_SECONDS)
        self._monotonic_deadline = monotonic() + timeout_seconds

    @property
    def is_past_deadline(self) -> bool:
        return monotonic() >= self._monotonic_deadline

    @property
    def is_past_retention(self) -> bool:
        return monotonic() >= self._monotonic_deadline + RESULT_RETENTION_SECONDS

    @property
    def is_active(self) -> bool:
        return bool(self.attempts) and self.attempts[-1].is_running

    @property
    def remaining_attempt_count(self) -> int:
        """The number of attempts that can still be started."""
        has_passed = any(attempt.snapshot.state.status == "passed" for attempt in self.attempts)
        return 0 if has_passed or self.is_past_deadline else self.max_attempts - len(self.attempts)

    @property
    def status(self) -> Status:
        """The last attempt's status, once no other can follow. Any status but `running` is final."""
        return "running" if self.remaining_attempt_count else self.last_snapshot.state.status

    @property
    def last_snapshot(self) -> AttemptSnapshot:
        """The last attempt's snapshot. Without an attempt, that of an expired one."""
        return self.attempts[-1].snapshot if self.attempts else AttemptSnapshot(SessionState("expired", None))

    def close(self) -> None:
        """End the session now, so that its status is final."""
        self._monotonic_deadline = min(self._monotonic_deadline, monotonic())
        self.expire_overdue_attempt()

    def expire_overdue_attempt(self) -> None:
        if self.is_active and (self.is_past_deadline or monotonic() >= self.attempts[-1].idle_deadline):
            self.attempts[-1].expire()


class SessionStore:
    """Holds sessions in memory, within `limits`. A timer removes expired ones, also while no request arrives."""

    def __init__(self, model: ExportedModel, limits: SessionLimits) -> None:
        self._model, self._limits = model, limits
        self._sessions: dict[str, StoredSession] = {}
        self._sweep_timer: asyncio.TimerHandle | None = None

    def create_session(self, max_attempts: int, *, is_demo: bool) -> StoredSession:
        if self._model.geometry.rig:
            raise HTTPException(422, "sessions require a model for one camera, and this server's is for a stereo rig")
        if len(self._sessions) >= self._limits.max_session_count:
            raise _create_capacity_error("--max-sessions")
        session = StoredSession(max_attempts, self._limits.timeout_seconds, is_demo=is_demo)
        self._sessions[session.id] = session
        self._schedule_sweep()
        return session

    def get_session(self, session_id: str) -> StoredSession:
        session = self._sessions.get(session_id)
        if session is None or session.is_past_retention:
            raise create_not_found_error()
        session.expire_overdue_attempt()
        return session

    def delete_session(self, session: StoredSession) -> None:
        session.close()
        del self._sessions[session.id]

    def start_attempt(self, session: StoredSession) -> None:
        """Replace a running attempt, which still counts. Do nothing if it has no frames yet, or if none remain."""
        if not session.remaining_attempt_count or (session.is_active and not session.attempts[-1].has_frames):
            return
        if session.is_active:
            session.attempts[-1].expire()
        if sum(other.is_active for other in self._sessions.values()) >= self._limits.max_active_count:
            raise _create_capacity_error("--max-active-sessions")
        session.attempts.append(Attempt(self._model.start_session()))

    def _schedule_sweep(self) -> None:
        if self._sessions and self._sweep_timer is None:
            self._sweep_timer = asyncio.get_running_loop().call_later(SWEEP_INTERVAL_SECONDS, self._sweep)

    def _sweep(self) -> None:
        for session in list(self._sessions.values()):
            session.expire_overdue_attempt()
            if session.is_past_retention:
                self.delete_session(session)
        self._sweep_timer = None
        self._schedule_sweep()


def create_not_found_error() -> HTTPException:
    return HTTPException(404, "there is no session with this ID: it may have expired")


def _create_capacity_error(option: str) -> HTTPException:
    return HTTPException(503, f"the server has reached its {option}: try again shortly", {"Retry-After": "1"})
