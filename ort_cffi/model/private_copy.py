"""A copy of a model's external data, which no other program can change.

Large weights are copied to temporary files, since handing them to the runtime in memory holds them
twice while the model loads. Windows cannot delete a file that is mapped, so there a process that
ended with a live session would leave those files behind, and the copy is always made in memory.
"""

import os
import sys
from contextlib import suppress
from typing import NamedTuple

from ort_cffi.model import fields, tensors
from ort_cffi.model.external_data import copy_extent, read_extents
from ort_cffi.model.model_file import ModelFile
from ort_cffi.model.temporary_folder import TemporaryFolder
from ort_cffi.model.tensors import REPLACED
from ort_cffi.model.wire import Blob, Message, field
from ort_cffi.types.dtypes import Array

# Shape inference cannot read an external tensor, and what it needs is always smaller than this.
_SMALL_BYTES = 1024
_WORTH_FILES_BYTES = 2**23


class PrivateCopy(NamedTuple):
    source: ModelFile  # The model, which refers only to the other two.
    files: dict[str, Array]
    folder: TemporaryFolder | None


def private_copy(source: ModelFile) -> PrivateCopy:
    try:
        extents = set(map(tensors.extent_of, tensors_in_files(source)))
        size = sum(extent.length for extent in extents)
        if size >= _WORTH_FILES_BYTES and not source.supplied and sys.platform != "win32":
            with suppress(OSError):  # There may be no room for files.
                return _copy_to_files(source, extents, size)
        return _copy_to_memory(source, extents)
    except (OSError, ValueError) as error:
        raise source.error(f"its external data cannot be read: {error}.") from None


def tensors_in_files(source: ModelFile) -> list[Message]:
    found = tensors.external_tensors(source.proto.data)
    return [tensor for tensor in found if tensors.location_of(tensor) != REPLACED]


def _copy_to_files(source: ModelFile, extents: set[tensors.Extent], size: int) -> PrivateCopy:
    """A file for each tensor, so that the space of one that the runtime repacks is freed."""
    import shutil

    folder = TemporaryFolder()
    if shutil.disk_usage(folder.path).free < 2 * size:
        raise OSError("Other programs need the space.")
    small = read_extents(source, (extent for extent in extents if extent.length < _SMALL_BYTES))
    names = {extent: str(number) for number, extent in enumerate(sorted(extents - small.keys()))}
    for extent, name in names.items():
        copy_extent(source, extent, os.path.join(folder.path, name))

    def move(tensor: Message) -> Blob:
        if tensors.location_of(tensor) == REPLACED:
            return tensor.data
        extent = tensors.extent_of(tensor)
        if extent in small:
            return _holding(tensor, small[extent])
        return tensors.header_of(tensor) + tensors.encode_reference(names[extent])

    moved = tensors.edit_external_tensors(source.contents(), fields.Model, move)
    copy = source.rewritten(bytes(moved))
    copy.folder = folder.path
    return PrivateCopy(copy, {}, folder)


def _copy_to_memory(source: ModelFile, extents: set[tensors.Extent]) -> PrivateCopy:
    """The runtime takes only the main graph's initializers from memory. The rest go in the model."""
    data = read_extents(source, extents)
    files: dict[str, Array] = {}

    def move_initializer(tensor: Message) -> Blob:
        if tensors.location_of(tensor) in (None, REPLACED):
            return tensor.data
        extent = tensors.extent_of(tensor)
        if extent.length < _SMALL_BYTES:
            return tensor.data
        name = f"(in memory {len(files)})"
        files[name] = data[extent]
        return tensors.header_of(tensor) + tensors.encode_reference(name)

    def move_other(tensor: Message) -> Blob:
        location = tensors.location_of(tensor)
        if location == REPLACED or location in files:
            return tensor.data
        return _holding(tensor, data[tensors.extent_of(tensor)])

    edited = source.edited({fields.Graph.INITIALIZERS: move_initializer})
    moved = tensors.edit_external_tensors(edited.data, fields.Model, move_other)
    copy = source.rewritten(bytes(moved))
    copy.folder = None
    return PrivateCopy(copy, files, None)


def _holding(tensor: Message, data: Array) -> bytes:
    return tensors.header_of(tensor) + field(fields.Tensor.RAW_DATA, data.data)
