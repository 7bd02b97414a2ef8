"""A progress bar that keeps moving while the runtime loads or runs a model."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BEFORE_SHOWING = 2.0
_REFRESH_SECONDS = 0.25


@contextmanager
def showing_progress(count: Callable[[], tuple[int, int | None]]) -> Iterator[None]:
    """`count` gives how many values are done, and how many there are, once that is known."""
    from tqdm.auto import tqdm

    finished = threading.Event()
    # With `disable=None`, it shows only in a terminal or a notebook.
    bar = tqdm(
        desc="Tracing",
        unit=" values",
        delay=_SECONDS_BEFORE_SHOWING,
        miniters=0,
        disable=None,
        leave=False,
    )

    def refresh() -> None:
        while not finished.wait(_REFRESH_SECONDS):
            done, bar.total = count()
            bar.update(done - bar.n)

    thread = threading.Thread(target=refresh, daemon=True)
    with bar:
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
