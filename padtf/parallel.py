"""Thread pools with cooperative cancellation. Decoding, LiteRT and encoding release the GIL, so threads suffice."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import ContextVar

_MAX_PENDING_PER_WORKER = 3

# A predicate for each enclosing `thread_pool` and `cancel_scope`. If any returns True, the work must stop.
_cancel_predicates: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("cancel_predicates", default=())
# Python joins a pool's threads before it runs `atexit` handlers, so use the hook that concurrent.futures uses.
_interpreter_exiting = threading.Event()
threading._register_atexit(_interpreter_exiting.set)  # type: ignore[attr-defined]


@contextlib.contextmanager
def thread_pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool of `workers` threads. On exit, queued tasks are dropped and running tasks are cancelled."""
    cancelled = threading.Event()
    predicates = (*_cancel_predicates.get(), cancelled.is_set, _interpreter_exiting.is_set)
    pool = ThreadPoolExecutor(workers, initializer=_cancel_predicates.set, initargs=(predicates,))
    try:
        yield pool
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def ordered_map[T, R](function: Callable[[T], R], items: Iterable[T], max_workers: int | None = None) -> Iterator[R]:
    """Yield `function(item)` in input order, using up to `max_workers` threads and a bounded result queue."""
    cpu_count = os.process_cpu_count() or 1
    workers = min(cpu_count, max_workers or cpu_count)
    pending: deque[Future[R]] = deque()
    with thread_pool(workers) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > _MAX_PENDING_PER_WORKER * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextlib.contextmanager
def cancel_scope(cancelled: threading.Event, timeout: float) -> Iterator[None]:
    """Make `raise_if_cancelled` raise, in the block and its pools, once `cancelled` is set or `timeout` s elapse."""
    deadline = time.monotonic() + timeout
    token = _cancel_predicates.set((*_cancel_predicates.get(), cancelled.is_set, lambda: time.monotonic() >= deadline))
    try:
        yield
    finally:
        _cancel_predicates.reset(token)


def raise_if_cancelled() -> None:
    """Raise CancelledError if the task is cancelled. Long tasks must poll it: SIGINT reaches only the main thread."""
    if any(is_cancelled() for is_cancelled in _cancel_predicates.get()):
        raise CancelledError
