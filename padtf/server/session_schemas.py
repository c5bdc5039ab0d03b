"""The request and response bodies of the session routes."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from padtf.runtime.challenge import Pose
from padtf.runtime.session_machine import Status

MAX_ATTEMPTS = 10


class SessionOptions(msgspec.Struct, forbid_unknown_fields=True):
    """The optional request body of POST /sessions."""

    max_attempts: Annotated[
        int, Meta(ge=1, le=MAX_ATTEMPTS, description=f"How many challenges the client may start: 1 to {MAX_ATTEMPTS}.")
    ] = 3


class NewSession(msgspec.Struct):
    """The response body of POST /sessions."""

    id: Annotated[str, Meta(description="Store it with the user, and pass it to the page.")]
    token: Annotated[str, Meta(description="For the page. It can only start attempts and send frames.")]
    deadline: Annotated[datetime, Meta(description="When the token stops working.")]
    expires_at: Annotated[datetime, Meta(description="When the result and the reference image are deleted.")]
    max_attempts: Annotated[int, Meta(description="How many challenges the client may start.")]


class ClientState(msgspec.Struct):
    """What the client is told about its current attempt: no score, no reason and no later step."""

    status: Annotated[Status, Meta(description="For display only. The backend must read the result itself.")]
    instruction: Annotated[
        Pose | None, Meta(description="center, turn_left or turn_right (the person's own left). Null after the end.")
    ]
    guidance: Annotated[str | None, Meta(description="What to correct, such as move_back or more_light.")]
    progress: Annotated[float, Meta(description="The fraction of the steps that are complete.")]
    is_holding: Annotated[bool, Meta(description="Whether the requested pose has been reached.")]
    remaining_attempts: Annotated[int, Meta(description="How many more attempts can be started.")]


class AttemptResult(msgspec.Struct):
    """One attempt of a session."""

    status: Annotated[Status, Meta(description="An abandoned attempt is expired.")]
    reason: Annotated[str | None, Meta(description="Why it failed. Do not show it to the user.")]
    scores: Annotated[list[float], Meta(description="The passive model's scores of the sampled frontal frames.")]


class SessionResult(msgspec.Struct):
    """The response body of GET /sessions/{id}."""

    id: Annotated[str, Meta(description="The session's ID.")]
    status: Annotated[
        Status, Meta(description="Only passed should grant access. It is running while another attempt is possible.")
    ]
    reason: Annotated[str | None, Meta(description="Why the last attempt failed. Do not show it to the user.")]
    scores: Annotated[list[float], Meta(description="The last attempt's passive scores.")]
    reference_image: Annotated[
        str | None, Meta(description="If passed, the best frontal frame as a JPEG data URL. Otherwise null.")
    ]
    attempts: Annotated[list[AttemptResult], Meta(description="Every attempt so far, in order.")]
    expires_at: Annotated[datetime, Meta(description="When this result is deleted.")]
    warning: Annotated[str | None, Meta(description="Null unless the model should not be relied on.")]


class SessionError(msgspec.Struct):
    """The response body of a session route's failure."""

    status: Annotated[Literal["error"], Meta(description="So that a client that ignores the HTTP status fails closed.")]
    reason: Annotated[str, Meta(description="A message.")]
