"""Sequences and maps of the runtime."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from ort_cffi import onnx_schema as schema
from ort_cffi.dtypes import STRING, Array, DType, dtype_name, element
from ort_cffi.errors import InputError, OrtError
from ort_cffi.native import Handle, Pointer, check, create, fetch, ffi, lib, runtime, text_array
from ort_cffi.protobuf import field
from ort_cffi.types import MapType, Type
from ort_cffi.values import dense
from ort_cffi.values.tray import Tray

_CHUNK = 256
_idle_trays: dict[DType, Tray] = {}


def make_container(kind: int, parts: Sequence[Handle]) -> Handle:
    """A sequence, which shares its tensors, or a map, which copies its keys and values."""
    pointers = [part.pointer for part in parts]
    return create(lib.CreateValue, pointers, len(parts), kind, error=InputError)


def sequence_over(arrays: Sequence[Array]) -> Handle:
    """A sequence of plain arrays, made in one crossing. What is computed from it may borrow it."""
    data = b"".join(arrays)  # type: ignore[arg-type]
    shapes: list[int] = []
    for array in arrays:
        shapes.append(array.ndim)
        shapes += array.shape
    code, scratch = element(arrays[0].dtype).code, ffi.new("OrtValue *[]", len(arrays))
    arguments = runtime().cpu, code, shapes, data, scratch, len(arrays)
    return create(lib.make_sequence, *arguments, needs=data, error=InputError)


def count_items(sequence: Pointer) -> int:
    count: int = fetch(lib.GetValueCount, sequence)
    return count


def copy_item(container: Pointer, index: int) -> Handle:
    return create(lib.GetValue, container, index, runtime().allocator)


def read_plain_sequence(sequence: Pointer, dtype: DType) -> list[Array]:
    # Taken out of the dict while in use, so that no other thread has it.
    tray = _idle_trays.pop(dtype, None) or Tray([dtype] * _CHUNK)
    arrays: list[Array] = []
    count = count_items(sequence)
    for first in range(0, count, _CHUNK):
        tray.pointer.count = min(_CHUNK, count - first)
        check(lib.fetch_items(sequence, runtime().allocator, first, tray.pointer))
        arrays += tray.unload(_read_item)
    _idle_trays[dtype] = tray
    return arrays


def _read_item(tray: Tray, index: int) -> Array:
    item = tray.take(index)
    return dense.read(item.pointer, item)


def read_map(mapping: Pointer) -> dict[Any, Any]:
    keys, values = copy_item(mapping, 0), copy_item(mapping, 1)
    columns = (dense.read(part.pointer, part).tolist() for part in (keys, values))
    return dict(zip(*columns, strict=True))


@cache
def empty_sequence(item: Type) -> Handle:
    """The C API cannot make an empty sequence, but a model can."""
    try:
        if isinstance(item, MapType):
            return _run_node(*_zip_no_rows(item.key))
        code = element(item.dtype).onnx_code  # type: ignore[union-attr]
        dtype = _attribute("dtype", schema.Kind.INTEGER, field(schema.Attribute.INTEGER, code))
        return _run_node(field(schema.Node.OPERATOR, "SequenceEmpty") + dtype)
    except OrtError as error:
        name = item if isinstance(item, MapType) else dtype_name(getattr(item, "dtype", None))
        raise InputError(f"the runtime cannot make an empty sequence of {name}") from error


def _zip_no_rows(key: DType | None) -> tuple[bytes, bytes]:
    if key == STRING:
        labels = _attribute(
            "classlabels_strings", schema.Kind.TEXTS, field(schema.Attribute.TEXTS, "label")
        )
    else:
        labels = _attribute(
            "classlabels_int64s", schema.Kind.INTEGERS, field(schema.Attribute.INTEGERS, 0)
        )
    node = schema.Node
    zip_map = field(node.OPERATOR, "ZipMap") + field(node.DOMAIN, "ai.onnx.ml")
    tensor = schema.Tensor
    rows = field(tensor.NAME, "rows"), field(tensor.ELEMENT, 1), field(tensor.DIMS, b"\0\1")
    return zip_map + field(node.INPUTS, "rows") + labels, field(schema.Graph.INITIALIZERS, *rows)


def _attribute(name: str, kind: int, value: bytes) -> bytes:
    header = field(schema.Attribute.NAME, name), field(schema.Attribute.KIND, kind)
    return field(schema.Node.ATTRIBUTES, *header, value)


def _run_node(node: bytes, initializer: bytes = b"") -> Handle:
    graph = (
        field(schema.Graph.NODES, node, field(schema.Node.OUTPUTS, "result")),
        field(schema.Graph.OUTPUTS, field(schema.ValueInfo.NAME, "result")),
        initializer,
    )
    model = schema.encode_model({"": 18, "ai.onnx.ml": 1}, *graph)
    options = create(lib.CreateSessionOptions)
    check(lib.DisablePerSessionThreads(options.pointer))
    check(lib.SetSessionGraphOptimizationLevel(options.pointer, lib.ORT_DISABLE_ALL))
    session = create(lib.CreateSessionFromArray, runtime().env, model, len(model), options.pointer)
    no_inputs = ffi.NULL, ffi.NULL, 0
    return create(lib.Run, session.pointer, ffi.NULL, *no_inputs, text_array(["result"]), 1)
