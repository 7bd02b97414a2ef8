"""Giving a session its own copy of a model's external data.

The runtime maps those files, so writing over one would change a live session's answers, and
truncating one would kill the process. It is given a private copy instead. Large weights are copied
to temporary files, since handing them over in memory holds them twice while the model loads.
"""

import os
from contextlib import suppress

from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.loading.rewrites.initializers import REPLACED
from ort_cffi.loading.temporary_folder import TemporaryFolder
from ort_cffi.onnx_format import fields, tensors
from ort_cffi.onnx_format.external_data import copy_extent, read_extents, why_missing
from ort_cffi.onnx_format.model_file import ModelFile
from ort_cffi.onnx_format.wire import Blob, Message, field
from ort_cffi.types.dtypes import Array

# Shape inference cannot read an external tensor, and what it needs is always smaller than this.
_SMALL_BYTES = 1024
_WORTH_FILES_BYTES = 2**23


def own_external_data(draft: Draft) -> None:
    source = draft.source
    locations = [name for name in source.external_files if name != REPLACED]
    if cause := why_missing(source, locations):
        raise source.error(cause)
    if not locations or (draft.options.map_weights and _can_be_mapped(source)):
        return
    try:
        extents = set(map(tensors.extent_of, _external_tensors(source)))
        size = sum(extent.length for extent in extents)
        if size >= _WORTH_FILES_BYTES and not source.supplied:
            with suppress(OSError):  # There may be no room for files.
                _copy_to_files(draft, extents, size)
                return
        _copy_to_memory(draft, extents)
    except (OSError, ValueError) as error:
        raise source.error(f"its external data cannot be read: {error}.") from None


def _can_be_mapped(source: ModelFile) -> bool:
    """The runtime follows a snapshot's links only by path, and for the main graph's initializers."""
    if source.supplied:
        return False
    if not (source.path and os.path.islink(source.path)):
        return True
    in_main_graph = sum(bool(tensors.location_of(each)) for each in source.initializers.values())
    return source.loads_by_path and in_main_graph == len(_external_tensors(source))


def _external_tensors(source: ModelFile) -> list[Message]:
    found = tensors.external_tensors(source.proto.data)
    return [tensor for tensor in found if tensors.location_of(tensor) != REPLACED]


def _copy_to_files(draft: Draft, extents: set[tensors.Extent], size: int) -> None:
    """A file for each tensor, so that the space of one that the runtime repacks is freed."""
    import shutil

    source, folder = draft.source, TemporaryFolder()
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
    draft.source = source.rewritten(bytes(moved))
    draft.source.folder, draft.folder = folder.path, folder


def _copy_to_memory(draft: Draft, extents: set[tensors.Extent]) -> None:
    """The runtime takes only the main graph's initializers from memory. The rest go in the model."""
    data = read_extents(draft.source, extents)

    def move_initializer(tensor: Message) -> Blob:
        if tensors.location_of(tensor) in (None, REPLACED):
            return tensor.data
        extent = tensors.extent_of(tensor)
        if extent.length < _SMALL_BYTES:
            return tensor.data
        name = f"(in memory {len(draft.files)})"
        draft.files[name] = data[extent]
        return tensors.header_of(tensor) + tensors.encode_reference(name)

    def move_other(tensor: Message) -> Blob:
        location = tensors.location_of(tensor)
        if location == REPLACED or location in draft.files:
            return tensor.data
        return _holding(tensor, data[tensors.extent_of(tensor)])

    source = draft.source.edited({fields.Graph.INITIALIZERS: move_initializer})
    moved = tensors.edit_external_tensors(source.data, fields.Model, move_other)
    draft.source = source.rewritten(bytes(moved))
    draft.source.folder = None


def _holding(tensor: Message, data: Array) -> bytes:
    return tensors.header_of(tensor) + field(fields.Tensor.RAW_DATA, data.data)
