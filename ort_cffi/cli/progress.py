"""A line on the terminal that says what slow work is doing."""

import sys
import threading
import time
from typing import Self

_REFRESH_SECONDS = 0.5
_LINE_WIDTH = 40


class Progress:
    """Inside a `with` block, shows `stage` once the work has gone on for a while.

    It shows nothing unless stderr is a terminal.
    """

    def __init__(self, stage: str) -> None:
        self.stage = stage
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _show(self) -> None:
        if not sys.stderr.isatty():
            return
        start = time.monotonic()
        while not self._done.wait(_REFRESH_SECONDS):
            line = f"{self.stage} ({time.monotonic() - start:.0f} s)"
            print(f"\r{line:{_LINE_WIDTH}}", end="", file=sys.stderr, flush=True)
        print(f"\r{' ' * _LINE_WIDTH}\r", end="", file=sys.stderr, flush=True)
