"""Reading the data that a model keeps in other files."""

import os
from collections.abc import Iterable
from itertools import groupby

import numpy as np

from ort_cffi.errors import listing
from ort_cffi.model.model_file import ModelFile
from ort_cffi.model.tensors import Extent
from ort_cffi.types.dtypes import Array

_BLOCK_BYTES = 2**18


def read_extents(source: ModelFile, extents: Iterable[Extent]) -> dict[Extent, Array]:
    """The bytes of each extent, from the data that was supplied in memory or else from disk.

    Raises:
        OSError, ValueError: A file is missing, too short, or not the model's to read.
    """
    found: dict[Extent, Array] = {}
    for location, group in groupby(sorted(set(extents)), lambda extent: extent.location):
        wanted = list(group)
        if location in source.supplied:
            whole = np.frombuffer(source.supplied[location], np.uint8)
            _check_size(location, len(whole), wanted)
            found |= {each: whole[each.offset : each.offset + each.length] for each in wanted}
        else:
            found |= _read_file(source, location, wanted)
    return found


def copy_extent(source: ModelFile, extent: Extent, target: str) -> None:
    """Copy an extent on disk to a file of its own. It raises as `read_extents` does."""
    with open(_path_of(source, extent.location), "rb") as file, open(target, "wb") as copy:
        file.seek(extent.offset)
        remaining = extent.length
        while remaining:
            block = file.read(min(remaining, _BLOCK_BYTES))
            if not block:
                raise ValueError(f"{extent.location!r} is cut short")
            remaining -= copy.write(block)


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


def _read_file(source: ModelFile, location: str, extents: list[Extent]) -> dict[Extent, Array]:
    path = _path_of(source, location)
    _check_size(location, os.path.getsize(path), extents)
    # One large block goes back to the system when it is freed, which many small ones may not.
    unused = np.empty(sum(extent.length for extent in extents), np.uint8)
    found = {}
    with open(path, "rb") as file:
        for extent in extents:
            found[extent], unused = unused[: extent.length], unused[extent.length :]
            file.seek(extent.offset)
            if file.readinto(found[extent].data) != extent.length:
                raise ValueError(f"{location!r} changed while it was being read")
    return found


def _check_size(location: str, size: int, extents: list[Extent]) -> None:
    if any(extent.offset + extent.length > size for extent in extents):
        raise ValueError(f"{location!r} is cut short")


def _path_of(source: ModelFile, location: str) -> str:
    """An external file must lie beside the model, or beside the file that the model links to."""
    if source.folder is None:
        raise ValueError(f"{location!r} is external, so name its folder with data_dir=")
    path = os.path.realpath(os.path.join(source.folder, location))
    homes = [os.path.realpath(source.folder)]
    if source.path:
        homes.append(os.path.dirname(os.path.realpath(source.path)))
    if not any(path.startswith(os.path.join(home, "")) for home in homes):
        raise ValueError(f"{location!r} lies outside the model's folder")
    if not os.path.isfile(path):
        raise ValueError(f"{location!r} is not a file")
    return path
