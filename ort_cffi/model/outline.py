"""A model's outline: the model without the data of its large tensors.

The outline answers every question about a model's structure, at little cost in time and memory.
It is read, and not mapped, because touching a map kills the process once the file is truncated.
"""

from typing import BinaryIO

from ort_cffi.model import fields
from ort_cffi.model.wire import LONGEST_HEADER, Truncated, field, read_header

_LARGE = 8192
# A tensor or an attribute with more fields is a list of numbers, which is quicker to copy than walk.
_MOST_FIELDS = 64


def read_outline(file: BinaryIO, start: int, end: int, kind: type = fields.Model) -> bytes:
    """The outline of the message that lies between two offsets in a file."""
    parts: list[bytes] = []
    may_be_list = kind in (fields.Tensor, fields.Attribute)
    while start < end:
        file.seek(start)
        if may_be_list and len(parts) > _MOST_FIELDS:
            parts.append(file.read(end - start))
            break
        number, _, header_size, size = read_header(file.read(LONGEST_HEADER))
        if start + size > end:
            raise Truncated
        inner_kind = fields.TOWARDS_TENSORS[kind].get(number)
        if size > _LARGE and inner_kind:
            inner = read_outline(file, start + header_size, start + size, inner_kind)
            parts.append(field(number, inner))
        elif size <= _LARGE or kind is not fields.Tensor or number == fields.Tensor.NAME:
            file.seek(start)
            parts.append(file.read(size))
        start += size
    return b"".join(parts)
