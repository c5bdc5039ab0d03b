"""A liveness session on camera frames."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from padtf.runtime.observation import create_observation
from padtf.runtime.results import Result
from padtf.runtime.session_machine import SessionMachine, SessionState


class Session:
    """Created by `ExportedModel.start_session`. Use it from one thread at a time.

    Args:
        detect_face: Returns the verdict, box and landmarks of a frame, and validates the frame.
        predict: Returns the passive model's result for a frame.
    """

    def __init__(
        self,
        machine: SessionMachine,
        detect_face: Callable[[np.ndarray], Result],
        predict: Callable[[np.ndarray], Result],
    ) -> None:
        self._machine, self._detect_face, self._predict = machine, detect_face, predict
        self._best_frame: np.ndarray | None = None

    @property
    def state(self) -> SessionState:
        return self._machine.state

    @property
    def scores(self) -> tuple[float, ...]:
        """The passive scores of the sampled frontal frames. Do not send them to the client."""
        return tuple(self._machine.scores)

    @property
    def reference_image(self) -> np.ndarray | None:
        """The frontal frame with the highest passive score if the session has passed, and otherwise None."""
        return self._best_frame if self.state.status == "passed" else None

    def update(self, rgb: np.ndarray, timestamp: float) -> SessionState:
        """Process one frame. Once the session has ended, this returns the final state and ignores its arguments.

        Args:
            rgb: An upright, unmirrored uint8 frame: RGB, RGBA or grayscale. The caller may reuse the buffer.
            timestamp: Seconds on any monotonic clock. The timeout counts from the first frame.
        """
        if self.state.status != "running":
            return self.state
        detection = self._detect_face(rgb)
        observation = create_observation(rgb, detection, timestamp)
        state = self._machine.update(observation, lambda: self._score_frame(rgb, detection))
        if state.status in ("failed", "expired"):
            self._best_frame = None
        return state

    def expire(self) -> SessionState:
        """End a running session as expired, and release its frame."""
        if self._machine.expire().status != "passed":
            self._best_frame = None
        return self.state

    def _score_frame(self, rgb: np.ndarray, detection: Result) -> float:
        # An export from 0.4.0 or earlier has already run its network in `detect_face`.
        score = detection.score or self._predict(rgb).score or 0.0
        if score > max(self._machine.scores, default=0.0):
            self._best_frame = rgb.copy()
        return score
