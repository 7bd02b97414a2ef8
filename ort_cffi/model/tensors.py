"""A model's tensors: where each keeps its data, and how to give it other data."""

import re
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import NamedTuple

from ort_cffi.model import fields
from ort_cffi.model.wire import Blob, Message, field, repeated
from ort_cffi.types.dtypes import DType, element, from_onnx_code

# The file that a replaced initializer names. The runtime gets the array instead of opening it.
REPLACED = "(replaced)"
# A quick test of an encoded message, which spares parsing it.
_may_be_external = re.compile(re.escape(field(fields.Entry.KEY, "location"))).search


class Extent(NamedTuple):
    """The part of a file that holds an external tensor's data."""

    location: str
    offset: int
    length: int


def entries(message: Message, number: int) -> dict[str, str]:
    pairs = message.messages(number)
    return {pair.text(fields.Entry.KEY): pair.text(fields.Entry.VALUE) for pair in pairs}


def location_of(tensor: Message) -> str | None:
    """The name of the file that holds a tensor's data, if it is external."""
    if not tensor.integer(fields.Tensor.IS_EXTERNAL):
        return None
    return entries(tensor, fields.Tensor.EXTERNAL_DATA).get("location")


def extent_of(tensor: Message) -> Extent:
    """Where an external tensor's data is. A model need not state the offset or the length."""
    stated = entries(tensor, fields.Tensor.EXTERNAL_DATA)
    offset, length = int(stated.get("offset", 0)), int(stated.get("length", 0))
    needed = length
    if (dtype := from_onnx_code(tensor.integer(fields.Tensor.ELEMENT))) is not None:
        unpacked = prod(tensor.integers(fields.Tensor.DIMS)) * dtype.itemsize
        per_byte = element(dtype).per_byte
        needed = (unpacked + per_byte - 1) // per_byte
    if offset < 0 or needed < 0 or length not in (0, needed):
        raise ValueError(f"{tensor.text(fields.Tensor.NAME)!r} has a wrong offset or length")
    return Extent(stated["location"], offset, needed)


def external_tensors(data: Blob, kind: type = fields.Model) -> Iterator[Message]:
    """Those inside an encoded message, however deep they lie."""
    if not _may_be_external(data):
        return
    message = Message(data)
    if kind is fields.Tensor and location_of(message) is not None:
        yield message
    for number, inner_kind in fields.TOWARDS_TENSORS[kind].items():
        for inner in message.blobs(number):
            yield from external_tensors(inner, inner_kind)


def edit_external_tensors(data: Blob, kind: type, edit: Callable[[Message], Blob]) -> Blob:
    """An encoded message, with each external tensor inside it edited."""
    if not _may_be_external(data):
        return data
    message, leads = Message(data), fields.TOWARDS_TENSORS[kind]
    if kind is fields.Tensor:
        return data if location_of(message) is None else edit(message)
    edited = [
        field(number, edit_external_tensors(inner, inner_kind, edit))
        for number, inner_kind in leads.items()
        for inner in message.blobs(number)
    ]
    return b"".join([message.without(*leads), *edited])


def encode_header(name: str, dtype: DType, shape: Sequence[int]) -> bytes:
    """A tensor without its data."""
    code = field(fields.Tensor.ELEMENT, element(dtype).onnx_code)
    return repeated(fields.Tensor.DIMS, shape) + code + field(fields.Tensor.NAME, name)


def header_of(tensor: Message) -> bytes:
    """An external tensor without the reference to its data."""
    return tensor.without(fields.Tensor.EXTERNAL_DATA, fields.Tensor.IS_EXTERNAL)


def encode_reference(location: str) -> bytes:
    """The fields that make a tensor external, with its data at the start of a file."""
    entry = field(fields.Entry.KEY, "location") + field(fields.Entry.VALUE, location)
    return field(fields.Tensor.EXTERNAL_DATA, entry) + field(fields.Tensor.IS_EXTERNAL, 1)
