"""Telling whether a file has changed."""

import os
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple, Self

# How far apart two writes must be, in seconds, to be sure of different times. Some file systems
# record whole seconds, or every other one.
_FINE_TICK = 0.02
_COARSE_TICK = 2.0


class FileFingerprint(NamedTuple):
    """What changes when a file is written. No program can set `changed_ns` back."""

    inode: int
    size: int
    modified_ns: int
    changed_ns: int
    digest: str = ""

    @classmethod
    def of(cls, path: str) -> Self:
        status = os.stat(path)
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    @classmethod
    def lasting(cls, path: str) -> Self:
        """One that is fit to store. On Windows, `changed_ns` is only the time of creation."""
        return cls(0, 0, 0, 0, digest(path)) if sys.platform == "win32" else cls.of(path)


def wait_out(fingerprints: Collection[FileFingerprint], tick: float = _FINE_TICK) -> None:
    """Wait until no write can repeat one of these. Files that are not brand new need no wait."""
    newest = max((fingerprint.changed_ns for fingerprint in fingerprints), default=0)
    remaining = newest / 1e9 + tick - time.time()
    if remaining > 0:
        time.sleep(min(remaining, tick))


def digest(path: str) -> str:
    """What identifies a file's contents on another machine."""
    import hashlib

    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def settled_fingerprints(paths: Collection[str]) -> dict[str, FileFingerprint]:
    """Lasting fingerprints that no later write can repeat."""
    for path in paths:
        # Writing through a memory map changes the times only if the page has been saved.
        with suppress(OSError), open(path, "rb") as file:
            os.fsync(file.fileno())
    fingerprints = {path: FileFingerprint.lasting(path) for path in paths}
    wait_out(fingerprints.values())
    wait_out([each for each in fingerprints.values() if each.changed_ns % 10**9 == 0], _COARSE_TICK)
    return fingerprints
