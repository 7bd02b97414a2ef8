"""A model's outline: the model without the data of its large tensors.

The outline answers every question about a model's structure, at little cost in time and memory.
Edits are made to it too, and the data is put back only when the runtime needs the whole model.
Protobuf cannot skip a field, so this module alone knows the wire format and the fields' numbers.

A file is read, and not mapped, because touching a map kills the process once the file is truncated.
"""

import io
import os
from collections.abc import Iterator
from copy import copy
from typing import Self

type Reader = io.BufferedReader | io.BytesIO
# Bytes of the whole model, or the offsets in its file at which they are to be found.
type _Piece = bytes | memoryview | range

MAX_BYTES = 2**31 - 1
_LARGE = 8192
# A tensor or an attribute with more fields is a list of numbers, which is quicker to copy than walk.
_MOST_FIELDS = 64
# For each kind of message, the fields that lead to tensors, and the kinds of message in them.
_TOWARDS_TENSORS: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}
_TENSOR_DATA, _TENSOR_RAW_DATA, _TENSOR_OMITTED = {4, 5, 6, 7, 9, 10, 11}, 9, 2000
_MODEL_IR_VERSION, _MODEL_GRAPH, _NODE_OPERATOR, _ENTRY_KEY = 1, 7, 4, 1

_VARINT, _FIXED_64, _SIZED, _START_GROUP, _END_GROUP, _FIXED_32 = range(6)
_FIXED_SIZES = {_FIXED_64: 8, _FIXED_32: 4, _START_GROUP: 0, _END_GROUP: 0}
# A tag, and then an integer or a size, take ten bytes each at most.
_LONGEST_HEADER = 20
FIRST_BYTE = _MODEL_IR_VERSION << 3


class Damaged(Exception):
    """The data is not in the format that it should be."""


class Truncated(Damaged):
    """The data ends inside a field."""


class Outline:
    """An encoded outline.

    Its `data` is a model in which each large tensor has notes in the place of its data. Every note
    begins with the same random bytes, so that nothing in a model can pass for one.
    """

    def __init__(self, file: Reader, size: int) -> None:
        self._mark = os.urandom(16)
        self._omitted: dict[bytes, list[_Piece]] = {}
        self.data = self._strip(file, 0, size, "model")

    def edited(self, data: bytes) -> Self:
        """An outline that was made from this one, and may have any of its notes."""
        edited = copy(self)
        edited.data = data
        return edited

    def has_graph(self) -> bool:
        fields = _fields(io.BytesIO(self.data), 0, len(self.data))
        return any(number == _MODEL_GRAPH for number, _, _ in fields)

    def may_use(self, *operators: str) -> bool:
        """Whether a node may have one of these types. It spares most loads parsing the model."""
        return any(_field(_NODE_OPERATOR, name.encode()) in self.data for name in operators)

    def may_have_external_data(self) -> bool:
        return _field(_ENTRY_KEY, b"location") in self.data

    def note_for(self, raw_data: bytes) -> bytes:
        """What a new tensor can hold as `omitted`, so that protobuf need not copy its data."""
        return self._note(_header(_TENSOR_RAW_DATA, len(raw_data)), raw_data)

    def restore(self, file: Reader, data: bytes, kind: str) -> bytes:
        """A model or a tensor from this outline, with its data, which is copied just once.

        Raises:
            OverflowError: The result would be too large for protobuf.
        """
        pieces = self._pieces(data, 0, len(data), kind)
        if (size := sum(map(len, pieces))) > MAX_BYTES:
            raise OverflowError
        whole, start = io.BytesIO(bytes(size)), 0
        with whole.getbuffer() as view:
            for piece in pieces:
                if isinstance(piece, range):
                    file.seek(piece.start)
                    file.readinto(view[start : start + len(piece)])
                else:
                    view[start : start + len(piece)] = piece
                start += len(piece)
        return whole.getvalue()

    def _note(self, *pieces: _Piece) -> bytes:
        note = self._mark + b"%d" % len(self._omitted)
        self._omitted[note] = list(pieces)
        return note

    def _strip(self, file: Reader, start: int, end: int, kind: str) -> bytes:
        """The outline of the message that lies between two offsets in a file."""
        parts, uncopied = [], start
        leads, may_be_list = _TOWARDS_TENSORS[kind], kind in ("tensor", "attribute")
        for count, (number, value, stop) in enumerate(_fields(file, start, end)):
            if may_be_list and count > _MOST_FIELDS:
                break
            replacement = None
            if kind == "tensor" and number in _TENSOR_DATA:
                replacement = _field(_TENSOR_OMITTED, self._note(range(start, stop)))
            elif stop - value > _LARGE and number in leads:
                replacement = _field(number, self._strip(file, value, stop, leads[number]))
            if replacement:
                parts += [_read(file, uncopied, start), replacement]
                uncopied = stop
            start = stop
        return b"".join([*parts, _read(file, uncopied, end)])

    def _pieces(self, data: bytes, start: int, end: int, kind: str) -> list[_Piece]:
        """The message between two offsets in `data`, with what each of its notes stands for."""
        restored: list[_Piece] = []
        pieces: list[_Piece] = []
        view, uncopied, note = memoryview(data), start, data.find(self._mark, start, end)
        for number, value, stop in _fields(io.BytesIO(data), start, end):
            if note < 0:
                break
            if note < stop:
                pieces.append(view[uncopied:start])
                if kind == "tensor":
                    restored += self._omitted[data[value:stop]]
                else:
                    inner = self._pieces(data, value, stop, _TOWARDS_TENSORS[kind][number])
                    pieces += [_header(number, sum(map(len, inner))), *inner]
                uncopied, note = stop, data.find(self._mark, stop, end)
            start = stop
        # Of a long list of values, it is the start that was left out.
        return [*restored, *pieces, view[uncopied:end]]


def _fields(file: Reader, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Each field's number, and the offsets at which its value starts and ends."""
    groups = 0  # ONNX has none, but a reader must pass over those that a writer has added.
    while start < end:
        file.seek(start)
        header = file.read(_LONGEST_HEADER)
        tag, at = _read_varint(header, 0)
        wire_type = tag & 7
        if wire_type == _SIZED:
            size, at = _read_varint(header, at)
        elif wire_type == _VARINT:
            size = _read_varint(header, at)[1] - at
        elif wire_type in _FIXED_SIZES:
            size = _FIXED_SIZES[wire_type]
            groups += (wire_type == _START_GROUP) - (wire_type == _END_GROUP)
        else:
            raise Damaged
        if tag < 8 or groups < 0:
            raise Damaged
        value, start = start + at, start + at + size
        if start > end:
            raise Truncated
        if not groups:
            yield tag >> 3, value, start


def _read(file: Reader, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    try:
        while (byte := data[at]) & 0x80:
            value, shift, at = value | (byte & 0x7F) << shift, shift + 7, at + 1
            if shift > 63:
                raise Damaged
    except IndexError:
        raise Truncated from None
    return value | byte << shift, at + 1


def _field(number: int, value: bytes) -> bytes:
    return _header(number, len(value)) + value


def _header(number: int, size: int) -> bytes:
    encoded = bytearray()
    for value in number << 3 | _SIZED, size:
        while value > 0x7F:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)
