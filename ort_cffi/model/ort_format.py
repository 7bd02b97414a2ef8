"""The nodes and weights of a model in ORT format, which is a FlatBuffer.

The fields are numbered as in the runtime's schema, ort.fbs.
"""

import struct
from collections import Counter
from collections.abc import Iterator
from math import prod

from ort_cffi.model.contents import operators_in
from ort_cffi.model.wire import WireError
from ort_cffi.types.dtypes import from_onnx_code, packed_bytes
from ort_cffi.types.metadata import Contents, Node
from ort_cffi.types.value_types import TensorType, ValueInfo

_SESSION_MODEL = 1
_MODEL_GRAPH = 7
_GRAPH_INITIALIZERS, _GRAPH_NODES = 0, 2
_NODE_NAME, _NODE_DOMAIN, _NODE_OPERATOR, _NODE_INPUTS, _NODE_OUTPUTS = 0, 2, 5, 8, 9
_NODE_ATTRIBUTES, _NODE_CAPTURED = 10, 12
_ATTRIBUTE_GRAPH = 7
_TENSOR_NAME, _TENSOR_DIMS, _TENSOR_ELEMENT = 0, 2, 3


def read_ort_contents(data: bytes) -> Contents:
    graph = _Table(data, _follow(data, 0)).tables_at(_SESSION_MODEL)[0].tables_at(_MODEL_GRAPH)[0]
    operators: Counter[str] = Counter()
    every_weight: list[ValueInfo] = []

    def read_graph(graph: _Table) -> list[Node]:
        every_weight.extend(_weights(graph))
        return [read_node(node) for node in graph.tables(_GRAPH_NODES)]

    def read_node(node: _Table) -> Node:
        operators[node.text(_NODE_OPERATOR)] += 1
        inner_nodes: list[Node] = []
        for attribute in node.tables(_NODE_ATTRIBUTES):
            for subgraph in attribute.tables_at(_ATTRIBUTE_GRAPH):
                inner_nodes += read_graph(subgraph)
        return Node(
            name=node.text(_NODE_NAME),
            operator=node.text(_NODE_OPERATOR),
            inputs=node.texts(_NODE_INPUTS),
            outputs=node.texts(_NODE_OUTPUTS),
            domain=node.text(_NODE_DOMAIN),
            captured=node.texts(_NODE_CAPTURED),
            inner_operators=tuple(sorted(operators_in(inner_nodes))),
        )

    nodes = read_graph(graph)
    counts = [(each.dtype, prod(size or 0 for size in each.shape or ())) for each in every_weight]
    return Contents(
        nodes=tuple(nodes),
        weights=tuple(_weights(graph)),
        parameters=sum(count for _, count in counts),
        weight_bytes=sum(packed_bytes(dtype, count) for dtype, count in counts),
        operators=dict(operators.most_common()),
        is_ort_format=True,
    )


class _Table:
    """A FlatBuffer's record. It points back to a list of its fields' offsets, which may be 0."""

    def __init__(self, data: bytes, start: int) -> None:
        self._data, self._start = data, start
        self._offsets = start - _read(data, "i", start)

    def integer(self, number: int) -> int:
        place = self._place(number)
        return _read(self._data, "i", place) if place else 0

    def long_integers(self, number: int) -> tuple[int, ...]:
        return tuple(_read(self._data, "q", place) for place in self._items(number, size=8))

    def text(self, number: int) -> str:
        place = self._place(number)
        return _text(self._data, place) if place else ""

    def texts(self, number: int) -> tuple[str, ...]:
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


def _weights(graph: _Table) -> Iterator[ValueInfo]:
    for tensor in graph.tables(_GRAPH_INITIALIZERS):
        dtype = from_onnx_code(tensor.integer(_TENSOR_ELEMENT))
        shape = tensor.long_integers(_TENSOR_DIMS)
        yield ValueInfo(tensor.text(_TENSOR_NAME), TensorType(dtype, shape))


def _read(data: bytes, code: str, place: int) -> int:
    try:
        return int(struct.unpack_from(f"<{code}", data, place)[0])
    except struct.error:
        raise WireError from None


def _follow(data: bytes, place: int) -> int:
    return place + _read(data, "I", place)


def _vector(data: bytes, place: int, size: int) -> range:
    start = _follow(data, place)
    return range(start + 4, start + 4 + size * _read(data, "I", start), size)


def _text(data: bytes, place: int) -> str:
    letters = _vector(data, place, size=1)
    return data[letters.start : letters.stop].decode(errors="surrogateescape")
