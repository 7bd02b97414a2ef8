"""Protobuf's wire format: enough to look inside a model file without copying its weights."""

from collections.abc import Iterable, Iterator
from typing import Any

_VARINT, _FIXED_64, _SIZED, _FIXED_32 = 0, 1, 2, 5


class WireError(Exception):
    """The data is not protobuf."""


class Truncated(WireError):
    """The data ends inside a field."""


class Message:
    """One message, read one level deep. Nested messages stay views of the same memory."""

    def __init__(self, data: memoryview | bytes = b"") -> None:
        self.data = memoryview(data)
        self._fields: dict[int, list[Any]] = {}
        for number, value, _ in _scan(self.data):
            self._fields.setdefault(number, []).append(value)

    def __contains__(self, number: int) -> bool:
        return number in self._fields

    def blobs(self, number: int) -> list[memoryview]:
        return [value for value in self._fields.get(number, ()) if not isinstance(value, int)]

    def messages(self, number: int) -> Iterator["Message"]:
        return map(Message, self.blobs(number))

    def message(self, number: int) -> "Message":
        # The occurrences of a field that is not repeated are parts of one message.
        parts = self.blobs(number)
        return Message(parts[0] if len(parts) == 1 else b"".join(parts))

    def texts(self, number: int) -> list[str]:
        return [str(blob, "utf-8", "surrogateescape") for blob in self.blobs(number)]

    def text(self, number: int) -> str:
        return ["", *self.texts(number)][-1]

    def integers(self, number: int) -> list[int]:
        found: list[int] = []
        for value in self._fields.get(number, ()):
            found += [value] if isinstance(value, int) else _packed_varints(value)
        return [value - 2**64 if value >= 2**63 else value for value in found]

    def integer(self, number: int) -> int:
        return [0, *self.integers(number)][-1]

    def without(self, *unwanted: int) -> bytes:
        """The encoded message, less some fields."""
        return b"".join(raw for number, _, raw in _scan(self.data) if number not in unwanted)


def field(number: int, *parts: int | str | bytes | memoryview) -> bytes:
    """Encode an integer, or the concatenation of text and encoded fields."""
    if len(parts) == 1 and isinstance(parts[0], int):
        return _varint(number << 3 | _VARINT) + _varint(parts[0] % 2**64)
    blobs: list[Any] = [
        part.encode(errors="surrogateescape") if isinstance(part, str) else part for part in parts
    ]
    return b"".join([_varint(number << 3 | _SIZED), _varint(sum(map(len, blobs))), *blobs])


def repeated(number: int, values: Iterable[int | str | bytes | memoryview]) -> bytes:
    return b"".join(field(number, value) for value in values)


def _scan(data: memoryview) -> Iterator[tuple[int, int | memoryview, memoryview]]:
    """Each field's number, value and whole encoding."""
    at, end = 0, len(data)
    while at < end:
        start = at
        tag, at = _read_varint(data, at)
        number, wire = tag >> 3, tag & 7
        value: int | memoryview
        if number == 0 or wire not in (_VARINT, _SIZED, _FIXED_64, _FIXED_32):
            raise WireError
        if wire == _VARINT:
            value, at = _read_varint(data, at)
        else:
            size, at = _read_varint(data, at) if wire == _SIZED else (8 if wire == 1 else 4, at)
            value, at = data[at : at + size], at + size
            if at > end:
                raise Truncated
        yield number, value, data[start:at]


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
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
