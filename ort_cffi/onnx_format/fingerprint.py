"""Telling whether a file has changed."""

import os
import sys
import time
from collections.abc import Collection
from contextlib import suppress

_FINE_TICK = 0.02
_COARSE_TICK = 2.0


def digest(path: str) -> str:
    import hashlib

    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def status_stamp(path: str | int) -> str:
    """Any write changes a file's ctime, which cannot be set back."""
    status = os.stat(path)
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def stamp(path: str) -> str:
    """A text that changes with a file's contents. On Windows, ctime is the time of creation."""
    return digest(path) if sys.platform == "win32" else status_stamp(path)


def settled_stamps(paths: Collection[str]) -> dict[str, str]:
    """Stamps that no later write can repeat, as one in the same tick of the clock would."""
    for path in paths:
        # Writing through a memory map changes the times only if the page has been saved.
        with suppress(OSError), open(path, "rb") as file:
            os.fsync(file.fileno())
    stamps = {path: stamp(path) for path in paths}
    for path in stamps:
        changed = os.stat(path).st_ctime
        tick = _COARSE_TICK if changed.is_integer() else _FINE_TICK
        time.sleep(min(max(changed + tick - time.time(), 0), tick))
    return stamps
