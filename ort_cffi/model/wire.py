"""Protobuf's wire format: enough to look inside a model file without copying its weights."""

import struct
from collections.abc import Iterable, Iterator

type Blob = bytes | memoryview

_VARINT, _FIXED_64, _SIZED, _START_GROUP, _END_GROUP, _FIXED_32 = range(6)
_FIXED_SIZES = {_FIXED_64: 8, _FIXED_32: 4, _START_GROUP: 0, _END_GROUP: 0}
# A tag, and then an integer or a size, take ten bytes each at most.
LONGEST_HEADER = 20


class WireError(Exception):
    """The data is not protobuf."""


class Truncated(WireError):
    """The data ends inside a field."""


class Message:
    """One message, read one level deep. Nested messages stay views of the same memory."""

    def __init__(self, data: Blob = b"") -> None:
        self.data = memoryview(data)
        self._fields: dict[int, list[int | memoryview]] = {}
        for number, value, _ in _scan(self.data):
            if value is not None:
                self._fields.setdefault(number, []).append(value)

    def __contains__(self, number: int) -> bool:
        return number in self._fields

    def blobs(self, number: int) -> list[memoryview]:
        return [value for value in self._fields.get(number, ()) if not isinstance(value, int)]

    def messages(self, number: int) -> Iterator[Message]:
        return map(Message, self.blobs(number))

    def message(self, number: int) -> Message:
        # The occurrences of a field that is not repeated are parts of one message.
        parts = self.blobs(number)
        return Message(parts[0] if len(parts) == 1 else b"".join(parts))

    def texts(self, number: int) -> list[str]:
        return [str(blob, "utf-8", "surrogateescape") for blob in self.blobs(number)]

    def text(self, number: int) -> str:
        texts = self.texts(number)
        return texts[-1] if texts else ""

    def integers(self, number: int) -> list[int]:
        found: list[int] = []
        for value in self._fields.get(number, ()):
            found += [value] if isinstance(value, int) else _packed_varints(value)
        return [value - 2**64 if value >= 2**63 else value for value in found]

    def integer(self, number: int) -> int:
        integers = self.integers(number)
        return integers[-1] if integers else 0

    def without(self, *unwanted: int) -> bytes:
        """The encoded message, less some fields."""
        return b"".join(raw for number, _, raw in _scan(self.data) if number not in unwanted)

    def replacing(self, number: int, values: Iterable[int | str | Blob]) -> bytes:
        """The encoded message, with other values in one field."""
        return b"".join([self.without(number), *(field(number, value) for value in values)])


def field(number: int, *parts: int | str | Blob) -> bytes:
    """Encode one integer, or the concatenation of text and encoded fields."""
    blobs = []
    for part in parts:
        if isinstance(part, int):
            return _varint(number << 3 | _VARINT) + _varint(part % 2**64)
        blobs.append(part.encode(errors="surrogateescape") if isinstance(part, str) else part)
    return b"".join([_varint(number << 3 | _SIZED), _varint(sum(map(len, blobs))), *blobs])


def repeated(number: int, values: Iterable[int | str | Blob]) -> bytes:
    return b"".join(field(number, value) for value in values)


def float_fields(number: int, values: Iterable[float]) -> bytes:
    tag = _varint(number << 3 | _FIXED_32)
    return b"".join(tag + struct.pack("<f", value) for value in values)


def read_header(data: Blob, at: int = 0) -> tuple[int, int, int, int]:
    """A field's number, its wire type, and where its value starts and ends."""
    tag, at = _read_varint(data, at)
    number, wire_type = tag >> 3, tag & 7
    if number == 0 or wire_type > _FIXED_32:
        raise WireError
    if wire_type == _SIZED:
        size, at = _read_varint(data, at)
        return number, wire_type, at, at + size
    if wire_type == _VARINT:
        return number, wire_type, at, _read_varint(data, at)[1]
    return number, wire_type, at, at + _FIXED_SIZES[wire_type]


def _scan(data: memoryview) -> Iterator[tuple[int, int | memoryview | None, memoryview]]:
    """Each field's number, value and whole encoding. Floats and groups have no value here."""
    start = 0
    while start < len(data):
        number, wire_type, at, end = read_header(data, start)
        value: int | memoryview | None = None
        if wire_type == _SIZED:
            value = data[at:end]
        elif wire_type == _VARINT:
            value = _read_varint(data, at)[0]
        elif wire_type == _START_GROUP:
            end = _end_of_group(data, end)
        elif wire_type == _END_GROUP:
            raise WireError
        if end > len(data):
            raise Truncated
        yield number, value, data[start:end]
        start = end


def _end_of_group(data: memoryview, at: int) -> int:
    """ONNX has no groups, but a reader must skip those that a writer has added."""
    depth = 1
    while depth:
        _, wire_type, _, at = read_header(data, at)
        if wire_type == _START_GROUP:
            depth += 1
        elif wire_type == _END_GROUP:
            depth -= 1
    return at


def _read_varint(data: Blob, at: int) -> tuple[int, int]:
    value = shift = 0
    try:
        while (byte := data[at]) & 0x80:
            value, shift, at = value | (byte & 0x7F) << shift, shift + 7, at + 1
            if shift > 63:
                raise WireError
    except IndexError:
        raise Truncated from None
    return value | byte << shift, at + 1


def _packed_varints(data: memoryview) -> Iterator[int]:
    at = 0
    while at < len(data):
        value, at = _read_varint(data, at)
        yield value


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
