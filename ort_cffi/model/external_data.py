"""Finding and reading the data that a model keeps in other files."""

import mmap
import os
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from ort_cffi.errors import listing
from ort_cffi.model.model_file import ModelFile
from ort_cffi.types.dtypes import Array

if TYPE_CHECKING:
    from ort_cffi.model.tensor_data import Extent

_LFS_POINTER = b"version https://git-lfs"


def read_extents(
    source: ModelFile, extents: Iterable[Extent], *, mapped: bool = False
) -> dict[Extent, Array]:
    """The bytes of each extent, from the data that was supplied in memory or else from disk.

    Bytes that are `mapped` are not copied, but touching them after their file has been truncated
    kills the process.

    Raises:
        OSError, ValueError: A file is missing, too short, or not the model's to read.
    """
    found: dict[Extent, Array] = {}
    for location, wanted in _by_file(extents):
        _check_size(source, location, wanted)
        if location in source.supplied:
            whole = np.frombuffer(source.supplied[location], np.uint8)
        elif mapped and any(extent.length for extent in wanted):
            whole = _map(path_of(source, location))
        else:
            with open(path_of(source, location), "rb") as file:
                found |= {extent: _read(file, extent) for extent in wanted}
            continue
        found |= {each: whole[each.offset : each.offset + each.length] for each in wanted}
    for extent, data in found.items():
        if len(data) != extent.length:
            raise ValueError(f"{extent.location!r} changed while it was being read")
    return found


def check_extents(source: ModelFile, extents: Iterable[Extent]) -> None:
    """Raise what `read_extents` would, without reading."""
    for location, wanted in _by_file(extents):
        _check_size(source, location, wanted)


def why_missing(source: ModelFile, locations: Iterable[str]) -> str | None:
    """Say which of these files are not there, if any."""
    needed = [name for name in locations if name not in source.supplied]
    if source.folder is None:
        advice = f"it keeps weights in {listing(needed)}. Name their folder with data_dir=."
        return advice if needed else None
    if missing := [
        name for name in needed if not os.path.exists(os.path.join(source.folder, name))
    ]:
        return (
            f"its external data {listing(missing)} is not in {source.folder!r}. "
            "Put it there, or name its folder with data_dir=."
        )
    return None


def path_of(source: ModelFile, location: str) -> str:
    """The real path of an external file. A model must not be able to read just any file."""
    if source.folder is None:
        raise ValueError(f"{location!r} is external, so name its folder with data_dir=")
    path = os.path.realpath(os.path.join(source.folder, location))
    if not any(map(Path(path).is_relative_to, _homes(source.folder, source.path))):
        raise ValueError(f"{location!r} lies outside the model's folder")
    if not os.path.isfile(path):
        raise ValueError(f"{location!r} is not a file")
    return path


def may_be_mapped(paths: Collection[str]) -> bool:
    """Whether anything in this process may have mapped one of these files. Only Linux tells."""
    if sys.platform == "linux":
        with suppress(OSError, ValueError, KeyError):
            # Some file systems show other numbers here than in `stat`, so a map of our own is used
            # to learn each file's device and inode.
            probes = [_map(path) for path in paths]
            lines = Path("/proc/self/maps").read_bytes().splitlines()
            files = {int(line.partition(b"-")[0], 16): tuple(line.split()[3:5]) for line in lines}
            counts = Counter(files.values())
            return any(counts[files[probe.ctypes.data]] > 1 for probe in probes)
    return True


def _homes(folder: str, model: str | None) -> list[Path]:
    """The model's folder, that of the file which it links to, and those of Hugging Face's cache."""
    homes = [Path(folder).resolve()]
    for parent in homes[0].parents:
        if parent.name == "snapshots":  # Each repository has a store, and they share another.
            homes += [parent.parent / "blobs", parent.parent.parent / "blobs"]
    return [*homes, Path(model).resolve().parent] if model else homes


def _by_file(extents: Iterable[Extent]) -> Iterator[tuple[str, list[Extent]]]:
    for location, group in groupby(sorted(set(extents)), lambda extent: extent.location):
        yield location, list(group)


def _check_size(source: ModelFile, location: str, extents: list[Extent]) -> None:
    if location in source.supplied:
        size, head = len(source.supplied[location]), source.supplied[location]
    else:
        with open(path_of(source, location), "rb") as file:
            size, head = os.fstat(file.fileno()).st_size, file.read(len(_LFS_POINTER))
    if size >= (end := max(extent.offset + extent.length for extent in extents)):
        return
    if head.startswith(_LFS_POINTER):
        raise ValueError(f"{location!r} is a Git LFS pointer. Run `git lfs pull`")
    raise ValueError(
        f"{location!r} is cut short: it has {size:,} bytes of {end:,}. Download or copy it again"
    )


def _read(file: BinaryIO, extent: Extent) -> Array:
    file.seek(extent.offset)
    return np.frombuffer(file.read(extent.length), np.uint8)


def _map(path: str) -> Array:
    with open(path, "rb") as file:
        if sys.platform == "win32":
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        else:  # A model can have more files than a process has descriptors.
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
    return np.frombuffer(pages, np.uint8)
