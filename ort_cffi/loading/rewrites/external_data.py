"""Giving a session its own copy of a model's external data.

The runtime maps those files, so writing over one would change a live session's answers, and
truncating one would kill the process. So it is given the tensors, which it copies.

The matrices of products need no such copy, since the runtime repacks them and then unmaps them. They
stay in their files wherever the load can check afterwards that nothing is still mapped.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from ort_cffi.errors import ModelError
from ort_cffi.hardware.devices import short_name
from ort_cffi.loading.options import PARALLEL_PREPACK, Options
from ort_cffi.loading.rewrites.draft import Draft, keep_only
from ort_cffi.model import walk
from ort_cffi.model.external_data import (
    check_extents,
    may_be_mapped,
    path_of,
    read_extents,
    why_missing,
)
from ort_cffi.model.model_file import ModelFile
from ort_cffi.model.names import text
from ort_cffi.model.outline import MAX_BYTES
from ort_cffi.model.proto import GraphProto, ModelProto, TensorProto
from ort_cffi.model.tensor_data import (
    REPLACED,
    Extent,
    extent_of,
    external_tensors,
    location_of,
    set_external,
    set_raw_data,
)
from ort_cffi.native import Handle, c, create, ffi, lib, runtime
from ort_cffi.types.dtypes import STRING, Array, element, from_onnx_code

# Shape inference cannot read an external tensor, and what it needs is always smaller than this.
_SMALL_BYTES = 1024
# Less than this is simply read, which holds it more than once, but survives a truncation meanwhile.
_LARGE_BYTES = 2**25
# Other providers may open external data again, to compile for the shapes of a run.
_READ_WEIGHTS_ONCE = {"cpu", "cuda", "webgpu"}
_FLOAT, _UINT8, _INT8 = 1, 2, 3
# The operator, the input's index and its element type, wherever the runtime uses up a weight.
_REPACKED = {
    ("Gemm", 1, _FLOAT),
    ("MatMul", 1, _FLOAT),
    ("MatMulInteger", 1, _INT8),
    ("MatMulInteger", 1, _UINT8),
    ("MatMulNBits", 1, _UINT8),
}
_FOLDED = {("Transpose", 0, _FLOAT)}


class _External(NamedTuple):
    tensor: TensorProto
    extent: Extent


def own_external_data(draft: Draft) -> None:
    source = draft.source
    locations = [name for name in source.external_files if name != REPLACED]
    if cause := why_missing(source, locations):
        raise source.error(cause)
    if not locations:
        return
    try:
        paths = {name: path_of(source, name) for name in locations if name not in source.supplied}
        model = source.copy_outline()
        found = _in_files(model)
        check_extents(source, (each.extent for each in found))
        if draft.options.map_weights and _needs_no_help(source, paths):
            _prepack_in_parallel(draft)
            return
        is_large = _size({each.extent for each in found}) >= _LARGE_BYTES
        staying = _to_map(draft, model, found, paths)
        if _hoist_if_large(model.graph, [each for each in found if each.extent not in staying]):
            found = _in_files(model)
        leaving = [each for each in found if each.extent not in staying]
        data = read_extents(source, (each.extent for each in leaving), mapped=is_large)
        _copy(draft, model.graph, leaving, data)
        folder = _use_real_paths([each for each in found if each.extent in staying], paths)
    except (OSError, ValueError) as error:
        raise source.error(f"its external data cannot be read: {error}.") from None
    draft.source = source.with_outline(model)
    if folder:
        draft.source.folder = folder
        _prepack_in_parallel(draft)


def _needs_no_help(source: ModelFile, paths: Mapping[str, str]) -> bool:
    """Whether the runtime can be given the model as it is, with any prepacked weights that it has."""
    folder = os.path.realpath(source.folder or "")
    is_direct = all(path == os.path.normpath(f"{folder}/{name}") for name, path in paths.items())
    return source.loads_by_path and not source.supplied and is_direct


def _prepack_in_parallel(draft: Draft) -> None:
    draft.options = replace(draft.options, config={**PARALLEL_PREPACK, **draft.options.config})


def _in_files(model: ModelProto) -> list[_External]:
    found = (_External(tensor, extent_of(tensor)) for tensor in external_tensors(model))
    return [each for each in found if each.extent.location != REPLACED]


def _size(extents: Iterable[Extent]) -> int:
    return sum(extent.length for extent in extents)


def _to_map(
    draft: Draft, model: ModelProto, found: list[_External], paths: Mapping[str, str]
) -> set[Extent]:
    """The data to leave in its files. The draft notes those that the runtime must let go of."""
    options = draft.options
    extents = {each for _, each in found if each.location in paths and each.length >= _SMALL_BYTES}
    if options.map_weights:
        return extents
    # A second load would write a second profile.
    if not draft.may_map or draft.is_written or options.profile or options.policy:
        return set()
    if not all(short_name(provider.name) in _READ_WEIGHTS_ONCE for provider in options.providers):
        return set()
    used_up = _used_up(model, options)
    extents -= {extent for tensor, extent in found if tensor.name not in used_up}
    files = {paths[extent.location] for extent in extents}
    if _size(extents) < _LARGE_BYTES or may_be_mapped(files):
        return set()
    draft.mapped = files
    return extents


def _used_up(model: ModelProto, options: Options) -> set[bytes]:
    """The names of the weights whose every reader should repack them. A mistake costs a second load."""
    if options.config.get("session.disable_prepacking") == "1":
        return set()
    uses = _REPACKED if options.optimization == "none" else _REPACKED | _FOLDED
    graphs = [body for body in walk.bodies(model.graph) if isinstance(body, GraphProto)]
    matrices = {
        tensor.name: tensor.data_type
        for graph in graphs
        for tensor in graph.initializer
        if len(tensor.dims) == 2 or tensor.data_type == _UINT8
    }
    kept = {value.name for graph in graphs for value in (*graph.input, *graph.output)}
    for node in walk.nodes(model.graph):
        for index, name in enumerate(node.input):
            if name in matrices and (node.op_type, index, matrices[name]) not in uses:
                kept.add(name)
    return matrices.keys() - kept


def _copy(
    draft: Draft, graph: GraphProto, leaving: list[_External], data: Mapping[Extent, Array]
) -> None:
    """The runtime takes only the main graph's initializers from memory. Others go in the model."""
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    read = walk.used_names(graph)
    # The runtime drops an initializer that nothing reads, and would then refuse its data.
    unused = initializers.keys() - read - {value.name for value in graph.input}
    room = MAX_BYTES - draft.source.size
    for tensor, extent in leaving:
        name = tensor.name if initializers.get(tensor.name) is tensor else None
        if name in unused:
            continue
        if name in read and (value := _borrowing(tensor, data[extent])):
            draft.copied[text(tensor.name)] = value
            set_external(tensor, REPLACED)
        elif (room := room - extent.length) > 0:
            set_raw_data(tensor, data[extent].tobytes())
        else:
            raise ValueError(
                "over 2 GB of it is in functions and attributes. Give map_weights=True"
            )
    keep_only(graph.initializer, lambda tensor: tensor.name not in unused)


def _borrowing(tensor: TensorProto, data: Array) -> Handle[c.OrtValue] | None:
    """The runtime's tensor over this data, if it can stand for the initializer."""
    dtype, shape = from_onnx_code(tensor.data_type), list(tensor.dims)
    if dtype is None or dtype == STRING or len(data) < _SMALL_BYTES or b"\0" in tensor.name:
        return None
    pointer = ffi.from_buffer(data)
    arguments = runtime().cpu, pointer, len(data), shape, len(shape), element(dtype).code
    return create(lib.CreateTensorWithDataAsOrtValue, *arguments, needs=pointer, error=ModelError)


def _hoist_if_large(main: GraphProto, leaving: list[_External]) -> bool:
    """Make initializers of the main graph out of constants, and out of those of subgraphs.

    In the model they would be held several times as it loads, though they are better optimised there.
    """
    initializers = {tensor.name: tensor for tensor in main.initializer}
    inner = [extent for tensor, extent in leaving if initializers.get(tensor.name) is not tensor]
    if _size(inner) < _LARGE_BYTES:
        return False
    wanted = {extent for extent in inner if extent.length >= _SMALL_BYTES}
    hoisted: list[TensorProto] = []

    def is_wanted(tensor: TensorProto) -> bool:
        return location_of(tensor) is not None and extent_of(tensor) in wanted

    def take_from(graph: GraphProto) -> None:
        found = {tensor.name: tensor for tensor in graph.initializer if graph is not main}
        for node in graph.node:
            if walk.operator_of(node) == ("", "Constant"):
                found.update(zip(node.output, (each.t for each in node.attribute), strict=False))
        edges = {value.name for value in (*graph.input, *graph.output)}
        moving = {
            name: each for name, each in found.items() if name not in edges and is_wanted(each)
        }
        keep_only(graph.initializer, lambda tensor: tensor.name not in moving)
        keep_only(graph.node, lambda node: moving.keys().isdisjoint(node.output))
        for name, tensor in moving.items():
            tensor.name = b"%s (weight %d)" % (name, len(hoisted))  # Subgraphs often repeat names.
            hoisted.append(tensor)
        _rename(graph, {name: tensor.name for name, tensor in moving.items()})
        for node in graph.node:
            for inner in walk.subgraphs(node):
                take_from(inner)

    take_from(main)
    main.initializer.extend(hoisted)
    return True


def _rename(graph: GraphProto, renamed: Mapping[bytes, bytes]) -> None:
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        for inner in walk.subgraphs(node):
            own = {*walk.given_names(inner), *walk.computed_names(inner)}
            _rename(inner, {old: new for old, new in renamed.items() if old not in own})


def _use_real_paths(staying: list[_External], paths: Mapping[str, str]) -> str | None:
    """The runtime follows few links, so name each file from a folder that really holds them all."""
    files = {extent.location: paths[extent.location] for _, extent in staying}
    if not files:
        return None
    folder = os.path.commonpath(map(os.path.dirname, files.values()))
    names = {location: os.path.relpath(path, folder) for location, path in files.items()}
    for tensor, extent in staying:
        set_external(tensor, names[extent.location], extent.offset)
    return folder
