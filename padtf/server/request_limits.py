"""Admission control: limits on the size, duration and number of requests. Nothing is written to disk."""

from __future__ import annotations

import asyncio
import contextlib
import sys
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from concurrent.futures import CancelledError, Executor
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from padtf.media.discovery import is_video
from padtf.media.sources import Upload
from padtf.parallel import cancel_scope
from padtf.server.parameters import UploadPair, join_chunks, parse_body

EXTRA_BUFFERED_BODIES = 4  # memory for this many maximum-size bodies, in addition to one per worker


@dataclass(frozen=True)
class RequestLimits:
    worker_count: int
    max_queue_length: int  # files that may wait for a worker
    max_body_bytes: int
    processing_timeout_seconds: float  # excludes the time in the queue
    idle_timeout_seconds: float = 10  # between two chunks of a body
    body_timeout_seconds: float = 300  # for the entire body

    @property
    def max_buffered_bytes(self) -> int:
        """The limit on the total size of all bodies in memory."""
        return self.max_body_bytes * (self.worker_count + EXTRA_BUFFERED_BODIES)


class RequestQueue:
    """A bounded job queue. A request enters it only when its body is complete, so slow clients block no others.

    Only the event loop's thread accesses the counters.
    """

    def __init__(self, limits: RequestLimits, pool: Executor) -> None:
        self._limits, self._pool = limits, pool
        self._job_count = self._buffered_bytes = 0
        # Excess videos wait here and not in the pool's FIFO queue, so an image waits for running videos only.
        self._video_semaphore = asyncio.Semaphore(limits.worker_count)

    async def process_upload[T](
        self, request: Request, handler: Callable[[Upload, Upload | None], T], max_bytes: int = sys.maxsize
    ) -> T:
        """Receive the files of `request`, and return `handler(file, left)` from a worker thread.

        The body may have `max_bytes` or the server's `max_body_bytes`, whichever is less.
        """
        max_bytes = min(max_bytes, self._limits.max_body_bytes)
        _check_size(int(request.headers.get("content-length", 0)), max_bytes)
        self._check_capacity()
        async with self._buffer_body(request, lambda body: parse_body(request, body, max_bytes), max_bytes) as uploads:
            self._check_capacity()
            self._job_count += 1
            job = asyncio.create_task(self._submit_job(handler, uploads))
            disconnect_listener = asyncio.create_task(_cancel_on_disconnect(request, job))
            try:
                return await job
            except asyncio.CancelledError:
                if not disconnect_listener.done():  # the server is shutting down
                    raise
                raise HTTPException(400, "the client disconnected") from None
            finally:
                disconnect_listener.cancel()
                self._job_count -= 1

    async def read_body(self, request: Request, max_bytes: int) -> bytes:
        """Return a small body, under the same timeouts as an upload but without a worker."""
        async with self._buffer_body(request, join_chunks, max_bytes) as body:
            return body

    async def _submit_job[T](self, handler: Callable[[Upload, Upload | None], T], uploads: UploadPair) -> T:
        """Run `handler` in the pool. Cancellation drops a queued job, or stops it in `raise_if_cancelled`."""
        cancelled, timeout = threading.Event(), self._limits.processing_timeout_seconds

        def run_job() -> T:
            try:
                with cancel_scope(cancelled, timeout):
                    return handler(*uploads)
            except CancelledError:
                # Not a 5xx status, which clients and proxies retry.
                message = f"processing exceeded the server's --timeout of {timeout:g} s: send a shorter or smaller file"
                raise HTTPException(422, message) from None

        async with self._video_semaphore if is_video(uploads[0]) else contextlib.nullcontext():
            future = self._pool.submit(run_job)
            try:
                return await asyncio.wrap_future(future)
            finally:
                cancelled.set()
                if future.cancel():  # the pool's queue references a cancelled job until a worker is free
                    for upload in filter(None, uploads):
                        upload.file.close()

    def _check_capacity(self) -> None:
        if self._job_count >= self._limits.worker_count + self._limits.max_queue_length:
            raise _create_busy_error()

    @contextlib.asynccontextmanager
    async def _buffer_body[T](
        self, request: Request, parse: Callable[[AsyncGenerator[bytes]], Awaitable[T]], max_bytes: int
    ) -> AsyncIterator[T]:
        """Yield the parsed body of `request`, whose bytes count towards `max_buffered_bytes` until the block ends."""
        size = 0

        async def iter_chunks() -> AsyncGenerator[bytes]:
            nonlocal size
            deadline, stream = time.monotonic() + self._limits.body_timeout_seconds, request.stream()
            while True:
                async with asyncio.timeout(min(self._limits.idle_timeout_seconds, deadline - time.monotonic())):
                    if (chunk := await anext(stream, None)) is None:
                        return
                size += len(chunk)
                self._buffered_bytes += len(chunk)
                _check_size(size, max_bytes)
                if self._buffered_bytes > self._limits.max_buffered_bytes:
                    raise _create_busy_error()
                yield chunk

        try:
            async with contextlib.aclosing(iter_chunks()) as body:
                content = await _translate_receive_errors(parse(body))
            yield content
        finally:
            self._buffered_bytes -= size


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        limit = f"{max_bytes / 10**6:g} MB" if max_bytes >= 10**4 else f"{max_bytes} bytes"
        raise HTTPException(413, f"the upload is over the limit of {limit}")


def _create_busy_error() -> HTTPException:
    return HTTPException(503, "the server is busy: try again shortly", {"Retry-After": "1"})


async def _translate_receive_errors[T](parsing: Awaitable[T]) -> T:
    try:
        return await parsing
    except TimeoutError:
        raise HTTPException(408, "the upload timed out", {"Connection": "close"}) from None
    except ClientDisconnect:
        raise HTTPException(400, "the client disconnected during the upload") from None


async def _cancel_on_disconnect(request: Request, job: asyncio.Task[object]) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    job.cancel()
