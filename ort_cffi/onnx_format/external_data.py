"""The tensors of a model that keep their data in other files, however deep they lie."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ort_cffi.onnx_format import fields
from ort_cffi.onnx_format.wire import Message, WireError, field

# For each kind of message, the fields that lead to tensors.
_LEADS: dict[type, dict[int, type]] = {
    fields.Model: {fields.Model.GRAPH: fields.Graph, fields.Model.FUNCTIONS: fields.Function},
    fields.Function: {fields.Function.NODES: fields.Node},
    fields.Graph: {
        fields.Graph.NODES: fields.Node,
        fields.Graph.INITIALIZERS: fields.Tensor,
        fields.Graph.SPARSE_INITIALIZERS: fields.SparseTensor,
    },
    fields.Node: {fields.Node.ATTRIBUTES: fields.Attribute},
    fields.Attribute: {
        fields.Attribute.TENSOR: fields.Tensor,
        fields.Attribute.TENSORS: fields.Tensor,
        fields.Attribute.SPARSE_TENSOR: fields.SparseTensor,
        fields.Attribute.GRAPH: fields.Graph,
        fields.Attribute.GRAPHS: fields.Graph,
    },
    fields.SparseTensor: {
        fields.SparseTensor.VALUES: fields.Tensor,
        fields.SparseTensor.INDICES: fields.Tensor,
    },
}
# A quick test of an encoded message, which spares parsing it.
may_be_external = re.compile(re.escape(field(fields.Entry.KEY, "location"))).search


def entries(message: Message, number: int) -> dict[str, str]:
    pairs = message.messages(number)
    return {pair.text(fields.Entry.KEY): pair.text(fields.Entry.VALUE) for pair in pairs}


def external_place(tensor: Message) -> dict[str, str]:
    is_external = tensor.integer(fields.Tensor.IS_EXTERNAL)
    return entries(tensor, fields.Tensor.EXTERNAL_DATA) if is_external else {}


def locations(message: Message, kind: type) -> Iterator[str]:
    """The file of each external tensor inside a message."""
    if kind is not fields.Tensor:
        for number, inner_kind in _LEADS[kind].items():
            for inner in message.messages(number):
                yield from locations(inner, inner_kind)
    elif location := external_place(message).get("location"):
        yield location


def inlined(message: Message, kind: type, files: Mapping[str, Any]) -> bytes | memoryview:
    """The message, with the data of each tensor that is in `files` moved into that tensor."""
    if files.keys().isdisjoint(locations(message, kind)):
        return message.data
    if kind is fields.Tensor:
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
    bare = tensor.without(fields.Tensor.EXTERNAL_DATA, fields.Tensor.IS_EXTERNAL)
    return bare + field(fields.Tensor.RAW_DATA, data[int(offset) :][: int(length)])
