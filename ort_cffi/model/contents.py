"""The nodes and weights of a model in ONNX format, read from its outline."""

from collections import Counter
from collections.abc import Iterable, Iterator
from math import prod

from ort_cffi.model import fields
from ort_cffi.model.model_file import ONNX_DOMAIN
from ort_cffi.model.wire import Message
from ort_cffi.types.dtypes import from_onnx_code, packed_bytes
from ort_cffi.types.metadata import Contents, Node
from ort_cffi.types.value_types import SparseType, TensorType, ValueInfo


def read_contents(model: Message) -> Contents:
    graph = model.message(fields.Model.GRAPH)
    reader = _Reader(model)
    nodes = reader.read_graph(graph)
    return Contents(
        nodes=tuple(nodes),
        weights=tuple(_weights(graph)),
        parameters=reader.parameters,
        weight_bytes=reader.weight_bytes,
        operators=dict(reader.operators.most_common()),
        is_ort_format=False,
    )


def computed_names(graph: Message) -> list[str]:
    """The outputs of a graph's own nodes. An optional output that is left out has no name."""
    nodes = graph.messages(fields.Graph.NODES)
    return [name for node in nodes for name in node.texts(fields.Node.OUTPUTS) if name]


def given_names(graph: Message) -> list[str]:
    """A graph's inputs and initializers."""
    inputs = [value.text(fields.ValueInfo.NAME) for value in graph.messages(fields.Graph.INPUTS)]
    return inputs + [weight.name for weight in _weights(graph)]


def nested_names(model: Message) -> set[str]:
    """The values that are computed inside subgraphs and functions."""
    nodes = list(model.message(fields.Model.GRAPH).messages(fields.Graph.NODES))
    names: set[str] = set()
    for function in model.messages(fields.Model.FUNCTIONS):
        for node in function.messages(fields.Function.NODES):
            names.update(node.texts(fields.Node.OUTPUTS))
            nodes.append(node)
    while nodes:
        for graph in _subgraphs(nodes.pop().messages(fields.Node.ATTRIBUTES)):
            names.update(computed_names(graph))
            nodes += graph.messages(fields.Graph.NODES)
    return names


class _Reader:
    """Reads nodes, and adds up all the operators and tensors that it meets, however deep."""

    def __init__(self, model: Message) -> None:
        self.operators: Counter[str] = Counter()
        self.parameters = 0
        self.weight_bytes = 0
        self._functions = {
            (each.text(fields.Function.DOMAIN), each.text(fields.Function.NAME)): each
            for each in model.messages(fields.Model.FUNCTIONS)
        }
        self._operators_in_function: dict[tuple[str, str], set[str]] = {}

    def read_graph(self, graph: Message) -> list[Node]:
        for tensor in graph.messages(fields.Graph.INITIALIZERS):
            self._count(tensor)
        for sparse in graph.messages(fields.Graph.SPARSE_INITIALIZERS):
            self._count(sparse.message(fields.SparseTensor.VALUES))
        return [self._read_node(node) for node in graph.messages(fields.Graph.NODES)]

    def _read_node(self, node: Message) -> Node:
        operator, domain = node.text(fields.Node.OPERATOR), node.text(fields.Node.DOMAIN)
        self.operators[operator] += 1
        attributes = list(node.messages(fields.Node.ATTRIBUTES))
        for attribute in attributes:
            for tensor in attribute.messages(fields.Attribute.TENSOR):
                self._count(tensor)

        inner_operators = set(self._read_function(domain, operator))
        captured: list[str] = []
        for graph in _subgraphs(attributes):
            inner_nodes = self.read_graph(graph)
            inner_operators |= operators_in(inner_nodes)
            captured += _captured(graph, inner_nodes)
        return Node(
            name=node.text(fields.Node.NAME),
            operator=operator,
            inputs=tuple(node.texts(fields.Node.INPUTS)),
            outputs=tuple(node.texts(fields.Node.OUTPUTS)),
            domain="" if domain == ONNX_DOMAIN else domain,
            captured=tuple(dict.fromkeys(captured)),
            inner_operators=tuple(sorted(inner_operators)),
        )

    def _read_function(self, domain: str, name: str) -> Iterable[str]:
        """The operators in one of the model's own functions. It is read on its first call only."""
        if function := self._functions.pop((domain, name), None):
            nodes = map(self._read_node, function.messages(fields.Function.NODES))
            self._operators_in_function[domain, name] = operators_in(nodes)
        return self._operators_in_function.get((domain, name), ())

    def _count(self, tensor: Message) -> None:
        count = prod(tensor.integers(fields.Tensor.DIMS))
        self.parameters += count
        self.weight_bytes += packed_bytes(_type_of(tensor).dtype, count)


def operators_in(nodes: Iterable[Node]) -> set[str]:
    return {operator for node in nodes for operator in (node.operator, *node.inner_operators)}


def _subgraphs(attributes: Iterable[Message]) -> Iterator[Message]:
    for attribute in attributes:
        yield from attribute.messages(fields.Attribute.GRAPH)
        yield from attribute.messages(fields.Attribute.GRAPHS)


def _captured(graph: Message, nodes: list[Node]) -> list[str]:
    """The names that a subgraph uses, but does not define."""
    used = [name for node in nodes for name in node.inputs + node.captured]
    used += [value.text(fields.ValueInfo.NAME) for value in graph.messages(fields.Graph.OUTPUTS)]
    own = {*given_names(graph), *(name for node in nodes for name in node.outputs)}
    return [name for name in used if name and name not in own]


def _weights(graph: Message) -> Iterator[ValueInfo]:
    for tensor in graph.messages(fields.Graph.INITIALIZERS):
        yield ValueInfo(tensor.text(fields.Tensor.NAME), _type_of(tensor))
    for sparse in graph.messages(fields.Graph.SPARSE_INITIALIZERS):
        values = sparse.message(fields.SparseTensor.VALUES)
        shape = tuple(sparse.integers(fields.SparseTensor.DIMS))
        yield ValueInfo(values.text(fields.Tensor.NAME), SparseType(_type_of(values).dtype, shape))


def _type_of(tensor: Message) -> TensorType:
    dtype = from_onnx_code(tensor.integer(fields.Tensor.ELEMENT))
    return TensorType(dtype, tuple(tensor.integers(fields.Tensor.DIMS)))
