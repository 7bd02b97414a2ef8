"""A line of progress that keeps moving while the runtime loads or runs a model."""

import threading
from typing import Self

_SECONDS_BEFORE_SHOWING = 2.0
_REFRESH_SECONDS = 0.25
_STAGE = "{desc} [{elapsed}]"
_COUNT = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}]"


class Progress:
    """Inside a `with` block, shows how slow work is going, in a terminal or a notebook.

    Attributes:
        stage: What is being done.
        done: How many steps of it have been taken.
        total: How many there are, if that is known.
    """

    def __init__(self, stage: str) -> None:
        self.begin(stage)
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def begin(self, stage: str, total: int | None = None) -> None:
        self.stage, self.done, self.total = stage, 0, total

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self._thread.join()

    def _show(self) -> None:
        if self._finished.wait(_SECONDS_BEFORE_SHOWING):
            return
        from tqdm.auto import tqdm  # Quick work is spared this slow import.

        # With `disable=None`, it shows only in a terminal or a notebook.
        with tqdm(desc=self.stage, bar_format=_STAGE, disable=None, leave=False) as bar:
            while not self._finished.wait(_REFRESH_SECONDS):
                bar.desc, bar.n, bar.total = self.stage, self.done, self.total
                bar.bar_format = _COUNT if self.total else _STAGE
                bar.refresh()
