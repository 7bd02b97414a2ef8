"""Giving a session its own copy of a model's external data.

The runtime maps those files, so writing over one would change a live session's answers, and
truncating one would kill the process. So it is given the tensors, which it copies.

The matrices of products need no such copy, since the runtime repacks them and then unmaps them. They
stay in their files wherever the load can check afterwards that nothing is still mapped.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from ort_cffi.errors import ModelError
from ort_cffi.hardware.devices import short_name
from ort_cffi.loading.options import PARALLEL_PREPACK, Options
from ort_cffi.loading.rewrites.draft import Draft, keep_only
from ort_cffi.model import walk
from ort_cffi.model.external_data import may_be_mapped, path_of, read_extents, why_missing
from ort_cffi.model.model_file import MAX_BYTES, text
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
# Less is read instead, which holds it twice for a moment, but survives a truncation meanwhile.
_WORTH_MAPPING_BYTES = 2**23
# The weights of subgraphs are better optimised where they are, but are held several times as they load.
_WORTH_HOISTING_BYTES = 2**25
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


def own_external_data(draft: Draft) -> None:
    source = draft.source
    locations = [name for name in source.external_files if name != REPLACED]
    if cause := why_missing(source, locations):
        raise source.error(cause)
    if not locations:
        return
    model = source.copy_outline()
    try:
        paths = {name: path_of(source, name) for name in locations if name not in source.supplied}
        if draft.options.map_weights:
            extents = map(extent_of, _in_files(model))
            staying = {e for e in extents if e.location in paths and e.length >= _SMALL_BYTES}
        else:
            staying = _safe_to_map(draft, model, paths)
        _copy_the_rest(draft, model, staying)
        folder = _refer_to_real_paths(model, paths)
    except (OSError, ValueError) as error:
        raise source.error(f"its external data cannot be read: {error}.") from None
    draft.source = source.with_outline(model)
    if folder:
        draft.source.folder = folder
        draft.options = replace(draft.options, config={**PARALLEL_PREPACK, **draft.options.config})


def _in_files(root: walk.Root) -> list[TensorProto]:
    return [tensor for tensor in external_tensors(root) if location_of(tensor) != REPLACED]


def _size(extents: Iterable[Extent]) -> int:
    return sum(extent.length for extent in extents)


def _safe_to_map(draft: Draft, model: ModelProto, paths: Mapping[str, str]) -> set[Extent]:
    """The data that the runtime is expected to let go of. The draft notes the files to check."""
    options = draft.options
    if not draft.may_map or options.policy or options.profile or draft.is_written:
        return set()
    if not all(short_name(provider.name) in _READ_WEIGHTS_ONCE for provider in options.providers):
        return set()
    used_up = _used_up(model, options)
    extents = {extent_of(tensor) for tensor in _in_files(model)}
    extents -= {extent_of(tensor) for tensor in _in_files(model) if tensor.name not in used_up}
    extents = {each for each in extents if each.location in paths and each.length >= _SMALL_BYTES}
    files = {paths[extent.location] for extent in extents}
    if _size(extents) < _WORTH_MAPPING_BYTES or may_be_mapped(files):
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


def _copy_the_rest(draft: Draft, model: ModelProto, staying: set[Extent]) -> None:
    """The runtime takes only the main graph's initializers from memory. Others go in the model."""

    def is_leaving(tensor: TensorProto) -> bool:
        return location_of(tensor) not in (None, REPLACED) and extent_of(tensor) not in staying

    def leaving(tensors: Iterable[TensorProto]) -> set[Extent]:
        return set(map(extent_of, filter(is_leaving, tensors)))

    graph = model.graph
    if _size(leaving(walk.tensors(graph)) - leaving(graph.initializer)) >= _WORTH_HOISTING_BYTES:
        _hoist(graph, is_leaving)
    # The runtime drops an initializer that nothing reads, and would then refuse its data.
    read = {name for node in graph.node for name in (*node.input, *walk.captured_names(node))}
    read |= {value.name for value in graph.output}
    in_use = read | {value.name for value in graph.input}
    keep_only(graph.initializer, lambda tensor: tensor.name in in_use or not is_leaving(tensor))

    extents = leaving(walk.tensors(model))
    data = read_extents(draft.source, extents, mapped=_size(extents) >= _WORTH_MAPPING_BYTES)
    for name, tensor in {tensor.name: tensor for tensor in graph.initializer}.items():
        is_wanted = name in read and b"\0" not in name and is_leaving(tensor)
        if is_wanted and (value := _borrowing(tensor, data[extent_of(tensor)])):
            draft.copied[text(name)] = value
            set_external(tensor, REPLACED)
    others = list(filter(is_leaving, walk.tensors(model)))
    if _size(map(extent_of, others)) + draft.source.size > MAX_BYTES:
        raise ValueError("too much of it is in functions and attributes. Give map_weights=True")
    for tensor in others:
        set_raw_data(tensor, data[extent_of(tensor)].tobytes())


def _borrowing(tensor: TensorProto, data: Array) -> Handle[c.OrtValue] | None:
    """The runtime's tensor over this data, if it can stand for the initializer."""
    dtype, shape = from_onnx_code(tensor.data_type), list(tensor.dims)
    if dtype is None or dtype == STRING or len(data) < _SMALL_BYTES:
        return None
    pointer = ffi.from_buffer(data)
    arguments = runtime().cpu, pointer, len(data), shape, len(shape), element(dtype).code
    return create(lib.CreateTensorWithDataAsOrtValue, *arguments, needs=pointer, error=ModelError)


def _hoist(main: GraphProto, is_wanted: Callable[[TensorProto], bool]) -> None:
    """Make initializers of the main graph out of constants, and out of those of subgraphs."""
    hoisted: list[TensorProto] = []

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


def _rename(graph: GraphProto, renamed: Mapping[bytes, bytes]) -> None:
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        for inner in walk.subgraphs(node):
            own = {*walk.given_names(inner), *walk.computed_names(inner)}
            _rename(inner, {old: new for old, new in renamed.items() if old not in own})


def _refer_to_real_paths(model: ModelProto, paths: Mapping[str, str]) -> str | None:
    """The runtime follows few links, so name each file from a folder that really holds them all."""
    tensors = [(tensor, extent_of(tensor)) for tensor in _in_files(model)]
    if not tensors:
        return None
    folder = os.path.commonpath({os.path.dirname(paths[extent.location]) for _, extent in tensors})
    for tensor, extent in tensors:
        set_external(tensor, os.path.relpath(paths[extent.location], folder), extent.offset)
    return folder
