"""The outline of a model in ORT format, which is a FlatBuffer.

The fields are numbered as in the runtime's schema, ort.fbs.
"""

import struct

from ort_cffi.model.building import make_value
from ort_cffi.model.outline import Damaged
from ort_cffi.model.proto import GraphProto, ModelProto

_SESSION_MODEL = 1
_MODEL_GRAPH = 7
_GRAPH_INITIALIZERS, _GRAPH_NODES, _GRAPH_INPUTS, _GRAPH_OUTPUTS = 0, 2, 5, 6
_NODE_NAME, _NODE_DOMAIN, _NODE_OPERATOR, _NODE_INPUTS, _NODE_OUTPUTS = 0, 2, 5, 8, 9
_NODE_ATTRIBUTES = 10
_ATTRIBUTE_NAME, _ATTRIBUTE_INTEGER, _ATTRIBUTE_GRAPH = 0, 4, 7
_TENSOR_NAME, _TENSOR_DIMS, _TENSOR_ELEMENT = 0, 2, 3


def read_ort_outline(data: bytes) -> ModelProto:
    """As much of the model as `inspect_model` tells of: its nodes, and the types of its weights."""
    graph = _Table(data, _follow(data, 0)).tables_at(_SESSION_MODEL)[0].tables_at(_MODEL_GRAPH)[0]
    model = ModelProto()
    _read_graph(graph, model.graph)
    return model


def _read_graph(table: _Table, graph: GraphProto) -> None:
    graph.input.extend(map(make_value, table.texts(_GRAPH_INPUTS)))
    graph.output.extend(map(make_value, table.texts(_GRAPH_OUTPUTS)))
    for tensor in table.tables(_GRAPH_INITIALIZERS):
        graph.initializer.add(
            name=tensor.text(_TENSOR_NAME),
            dims=tensor.long_integers(_TENSOR_DIMS),
            data_type=tensor.integer(_TENSOR_ELEMENT),
        )
    for each in table.tables(_GRAPH_NODES):
        node = graph.node.add(
            name=each.text(_NODE_NAME),
            op_type=each.text(_NODE_OPERATOR).decode(errors="replace"),
            domain=each.text(_NODE_DOMAIN).decode(errors="replace"),
            input=each.texts(_NODE_INPUTS),
            output=each.texts(_NODE_OUTPUTS),
        )
        for stored in each.tables(_NODE_ATTRIBUTES):
            name = stored.text(_ATTRIBUTE_NAME).decode(errors="replace")
            attribute = node.attribute.add(name=name, i=stored.integer(_ATTRIBUTE_INTEGER, "q"))
            for subgraph in stored.tables_at(_ATTRIBUTE_GRAPH):
                _read_graph(subgraph, attribute.g)


class _Table:
    """A FlatBuffer's record. It points back to a list of its fields' offsets, which may be 0."""

    def __init__(self, data: bytes, start: int) -> None:
        self._data, self._start = data, start
        self._offsets = start - _read(data, "i", start)

    def integer(self, number: int, code: str = "i") -> int:
        place = self._place(number)
        return _read(self._data, code, place) if place else 0

    def long_integers(self, number: int) -> tuple[int, ...]:
        return tuple(_read(self._data, "q", place) for place in self._items(number, size=8))

    def text(self, number: int) -> bytes:
        place = self._place(number)
        return _text(self._data, place) if place else b""

    def texts(self, number: int) -> tuple[bytes, ...]:
        return tuple(_text(self._data, place) for place in self._items(number))

    def tables_at(self, number: int) -> list[_Table]:
        """The one table in a field, or none if the field is absent."""
        place = self._place(number)
        return [_Table(self._data, _follow(self._data, place))] if place else []

    def tables(self, number: int) -> list[_Table]:
        return [_Table(self._data, _follow(self._data, place)) for place in self._items(number)]

    def _place(self, number: int) -> int | None:
        entry = 4 + 2 * number  # The list starts with its own size and the table's.
        if entry >= _read(self._data, "H", self._offsets):
            return None
        offset = _read(self._data, "H", self._offsets + entry)
        return self._start + offset if offset else None

    def _items(self, number: int, size: int = 4) -> range:
        """Where each item of a vector is."""
        place = self._place(number)
        return _vector(self._data, place, size) if place else range(0)


def _read(data: bytes, code: str, place: int) -> int:
    try:
        return int(struct.unpack_from(f"<{code}", data, place)[0])
    except struct.error:
        raise Damaged from None


def _follow(data: bytes, place: int) -> int:
    return place + _read(data, "I", place)


def _vector(data: bytes, place: int, size: int) -> range:
    start = _follow(data, place)
    return range(start + 4, start + 4 + size * _read(data, "I", start), size)


def _text(data: bytes, place: int) -> bytes:
    letters = _vector(data, place, size=1)
    return data[letters.start : letters.stop]
