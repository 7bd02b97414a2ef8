"""The load cache on disk: `<cache_dir>/ort-cffi-<slot>/<entry>/`.

A slot is one model with one set of options. An entry is written as a draft and renamed, under a
name that is never used again. It is only ever deleted, which leaves mapped files as they are.
Windows refuses to delete those, so there an entry's weights stay until a load finds them unused.
"""

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from ort_cffi.model.fingerprint import FileFingerprint, settled_fingerprints

GRAPH, WEIGHTS = "model.onnx", "weights.bin"
_MANIFEST = "manifest.json"
_PREFIX, _DRAFT = "ort-cffi-", ".draft"
_UNUSED_SECONDS = 30 * 24 * 3600


class Entry(NamedTuple):
    folder: str
    refusal: str | None  # Why this model cannot be cached, so that no one tries again.


class _Manifest(NamedTuple):
    key: str
    sources: dict[str, FileFingerprint]  # By path.
    files: dict[str, FileFingerprint]  # The entry's own, by name.
    refusal: str | None


class CacheDirectory:
    """The entries of one slot, of which the newest `keep` stay."""

    def __init__(self, cache_dir: str, slot: str, keep: int) -> None:
        self._cache_dir = cache_dir
        self._folder = os.path.join(cache_dir, _PREFIX + slot)
        self._keep = keep

    def valid_entries(self, key: str) -> Iterator[Entry]:
        """Those with this key whose files, and whose model's files, are untouched."""
        self._delete_remains()
        for folder in _newest_first(self._folder):
            manifest = _read_manifest(folder)
            if manifest and manifest.key == key and _untouched(folder, manifest):
                with suppress(OSError):
                    os.utime(self._folder)
                yield Entry(folder, manifest.refusal)

    @contextmanager
    def draft(self) -> Iterator[str]:
        folder = os.path.join(self._folder, f"{time.time_ns():020}-{os.urandom(8).hex()}{_DRAFT}")
        os.makedirs(folder)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def publish(
        self, draft: str, key: str, sources: dict[str, FileFingerprint], refusal: str | None
    ) -> str:
        """Turn a draft into an entry, and give the folder of the entry to use."""
        paths = [os.path.join(draft, name) for name in os.listdir(draft)]
        for path in paths:
            if refusal:
                os.remove(path)
            else:
                with open(path, "rb+") as file:
                    os.fsync(file.fileno())
        written = settled_fingerprints([] if refusal else paths)
        files = {os.path.basename(path): mark for path, mark in written.items()}
        manifest = _Manifest(key, sources, files, refusal)
        if not _untouched(draft, manifest):
            raise OSError("the model changed while it was being read")
        with open(os.path.join(draft, _MANIFEST), "w", encoding="ascii") as file:
            json.dump(manifest._asdict(), file)
        folder = draft.removesuffix(_DRAFT)
        os.rename(draft, folder)
        # A racing process may have published the same under a later name, and missed ours.
        newest = next(self.valid_entries(key), Entry(folder, refusal)).folder
        self._clear_up(newest)
        return newest

    def _delete_remains(self) -> None:
        for folder in _newest_first(self._folder):
            if not folder.endswith(_DRAFT) and not os.path.exists(os.path.join(folder, _MANIFEST)):
                shutil.rmtree(folder, ignore_errors=True)

    def _clear_up(self, published: str) -> None:
        """Deleting is always safe: whoever was about to use an entry loads without it."""
        older = [folder for folder in _newest_first(self._folder) if folder < published]
        usable = [folder for folder in older if _untouched(folder, _read_manifest(folder))]
        doomed = set(older) - set(usable[: self._keep - 1])
        for name in os.listdir(self._cache_dir):
            slot = os.path.join(self._cache_dir, name)
            if name.startswith(_PREFIX) and len(name) == len(_PREFIX) + 32 and _abandoned(slot):
                doomed.add(slot)
        for folder in doomed:
            shutil.rmtree(folder, ignore_errors=True)


def _newest_first(slot: str) -> list[str]:
    with suppress(OSError):
        return sorted((os.path.join(slot, name) for name in os.listdir(slot)), reverse=True)
    return []


def _read_manifest(folder: str) -> _Manifest | None:
    with suppress(OSError, ValueError, TypeError):
        if not folder.endswith(_DRAFT):
            with open(os.path.join(folder, _MANIFEST), encoding="ascii") as file:
                return _Manifest(**json.load(file))
    return None


def _untouched(folder: str, manifest: _Manifest | None) -> bool:
    with suppress(OSError, AttributeError, TypeError, ValueError):  # A manifest may be damaged.
        if manifest:
            files = {os.path.join(folder, name): mark for name, mark in manifest.files.items()}
            expected = (manifest.sources | files).items()
            return all(FileFingerprint.lasting(path) == tuple(mark) for path, mark in expected)
    return False


def _abandoned(slot: str) -> bool:
    """Whether a slot has long gone unused, or its model has changed or gone."""
    with suppress(OSError):
        if time.time() - os.stat(slot).st_mtime > _UNUSED_SECONDS:
            return True
    folders = _newest_first(slot)
    return bool(folders) and not any(
        folder.endswith(_DRAFT) or _untouched(folder, _read_manifest(folder)) for folder in folders
    )
