"""The tensors of a model that keep their data in other files, however deep they lie."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ort_cffi import onnx_schema as schema
from ort_cffi.protobuf import Message, WireError, field

# For each kind of message, the fields that lead to tensors.
_LEADS: dict[type, dict[int, type]] = {
    schema.Model: {schema.Model.GRAPH: schema.Graph, schema.Model.FUNCTIONS: schema.Function},
    schema.Function: {schema.Function.NODES: schema.Node},
    schema.Graph: {
        schema.Graph.NODES: schema.Node,
        schema.Graph.INITIALIZERS: schema.Tensor,
        schema.Graph.SPARSE_INITIALIZERS: schema.SparseTensor,
    },
    schema.Node: {schema.Node.ATTRIBUTES: schema.Attribute},
    schema.Attribute: {
        schema.Attribute.TENSOR: schema.Tensor,
        schema.Attribute.TENSORS: schema.Tensor,
        schema.Attribute.SPARSE_TENSOR: schema.SparseTensor,
        schema.Attribute.GRAPH: schema.Graph,
        schema.Attribute.GRAPHS: schema.Graph,
    },
    schema.SparseTensor: {
        schema.SparseTensor.VALUES: schema.Tensor,
        schema.SparseTensor.INDICES: schema.Tensor,
    },
}
# A quick test of an encoded message, which spares parsing it.
may_be_external = re.compile(re.escape(field(schema.Entry.KEY, "location"))).search


def entries(message: Message, number: int) -> dict[str, str]:
    pairs = message.messages(number)
    return {pair.text(schema.Entry.KEY): pair.text(schema.Entry.VALUE) for pair in pairs}


def external_place(tensor: Message) -> dict[str, str]:
    is_external = tensor.integer(schema.Tensor.IS_EXTERNAL)
    return entries(tensor, schema.Tensor.EXTERNAL_DATA) if is_external else {}


def locations(message: Message, kind: type) -> Iterator[str]:
    """The file of each external tensor inside a message."""
    if kind is not schema.Tensor:
        for number, inner_kind in _LEADS[kind].items():
            for inner in message.messages(number):
                yield from locations(inner, inner_kind)
    elif location := external_place(message).get("location"):
        yield location


def inlined(message: Message, kind: type, files: Mapping[str, Any]) -> bytes | memoryview:
    """The message, with the data of each tensor that is in `files` moved into that tensor."""
    if files.keys().isdisjoint(locations(message, kind)):
        return message.data
    if kind is schema.Tensor:
        return _with_own_data(message, files)
    changed = [
        field(number, inlined(inner, inner_kind, files))
        for number, inner_kind in _LEADS[kind].items()
        for inner in message.messages(number)
    ]
    return b"".join([message.without(*_LEADS[kind]), *changed])


def _with_own_data(tensor: Message, files: Mapping[str, Any]) -> bytes:
    place = external_place(tensor)
    data = memoryview(files[place["location"]])
    offset, length = place.get("offset", "0"), place.get("length", str(len(data)))
    if not (offset.isdecimal() and length.isdecimal()):
        raise WireError
    bare = tensor.without(schema.Tensor.EXTERNAL_DATA, schema.Tensor.IS_EXTERNAL)
    return bare + field(schema.Tensor.RAW_DATA, data[int(offset) :][: int(length)])
