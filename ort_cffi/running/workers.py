"""Worker threads for asynchronous runs.

The runtime's RunAsync refuses one thread, and crashes if its session goes first. An executor's
futures take longer than a small run, and it would wait at exit for a run that never ends.
"""

import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakSet

from ort_cffi.native import lifecycle
from ort_cffi.native.threads import SimpleQueue, real, report_exception

type Job = Callable[[], None]

_MOST_WORKERS = min(32, 4 + (os.cpu_count() or 1))

# Each idle thread waits on a queue of its own, which is here until it is given something to do.
_idle_threads: list[SimpleQueue[Job]] = []
_queues: WeakSet[JobQueue] = WeakSet()


class JobQueue:
    """One session's jobs. It has a limit of its own on workers, so it never holds up another's."""

    def __init__(self) -> None:
        self.reset()
        _queues.add(self)

    def reset(self) -> None:
        self._jobs: deque[Job] = deque()
        self._permits = [None] * _MOST_WORKERS  # Popping one is atomic, and needs no lock.
        self._is_worker_coming = False

    def submit(self, job: Job) -> None:
        self._jobs.append(job)
        self._call_worker()

    def _call_worker(self) -> None:
        """Call one at a time. Each calls the next, if it finds more to do than it can start."""
        if self._jobs and self._permits and not self._is_worker_coming:
            try:
                self._is_worker_coming = True
                _in_another_thread(self._work)
            except BaseException:
                self._is_worker_coming = False
                raise

    def _work(self) -> None:
        self._is_worker_coming = False
        # A job may come just as the permit goes back, so the queue is looked at again after that.
        while self._jobs:
            try:
                self._permits.pop()
            except IndexError:
                return
            self._do_next_job()
            self._permits.append(None)

    def _do_next_job(self) -> None:
        try:
            job = self._jobs.popleft()
        except IndexError:
            return
        with suppress(Exception):  # If the system has no thread to spare, this one does it all.
            self._call_worker()
        try:
            job()
        except BaseException:
            report_exception()


def _in_another_thread(job: Job) -> None:
    try:
        mailbox = _idle_threads.pop()
    except IndexError:
        mailbox = SimpleQueue()
        real.start_new_thread(_serve, (mailbox,))
    mailbox.put(job)


def _serve(mailbox: SimpleQueue[Job]) -> None:
    while True:
        mailbox.get()()
        if len(_idle_threads) >= _MOST_WORKERS:
            return
        _idle_threads.append(mailbox)


def _forget_workers() -> None:
    _idle_threads.clear()
    for queue in _queues:
        queue.reset()


lifecycle.also_after_fork(_forget_workers)
