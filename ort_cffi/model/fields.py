"""The field numbers of the ONNX messages that we read or write."""

from ort_cffi.model.wire import field, repeated

_IR_VERSION = 10


class Model:
    IR_VERSION, PRODUCER, DOMAIN, VERSION, DESCRIPTION, GRAPH, OPSETS = 1, 2, 4, 5, 6, 7, 8
    CUSTOM, FUNCTIONS = 14, 25


class Opset:
    DOMAIN, VERSION = 1, 2


class Entry:
    KEY, VALUE = 1, 2


class Function:
    NAME, NODES, OPSETS, DOMAIN, DEFAULTS, OVERLOAD = 1, 7, 9, 10, 11, 13


class Graph:
    NODES, NAME, INITIALIZERS, DESCRIPTION, INPUTS, OUTPUTS = 1, 2, 5, 10, 11, 12
    VALUES, SPARSE_INITIALIZERS = 13, 15


class Node:
    INPUTS, OUTPUTS, NAME, OPERATOR, ATTRIBUTES, DOMAIN, OVERLOAD = 1, 2, 3, 4, 5, 7, 8


class Attribute:
    NAME, INTEGER, TENSOR, GRAPH, INTEGERS, TEXTS, TENSORS, GRAPHS = 1, 3, 5, 6, 8, 9, 10, 11
    FLOAT, TEXT, FLOATS, KIND, REFERENCE, SPARSE_TENSOR = 2, 4, 7, 20, 21, 22


class Kind:
    """The values of `Attribute.KIND`."""

    FLOAT, INTEGER, TEXT, TENSOR, GRAPH, FLOATS, INTEGERS, TEXTS = range(1, 9)


class Tensor:
    DIMS, ELEMENT, STRINGS, NAME, RAW_DATA, EXTERNAL_DATA, IS_EXTERNAL = 1, 2, 6, 8, 9, 13, 14


class SparseTensor:
    VALUES, INDICES, DIMS = 1, 2, 3


class ValueInfo:
    NAME, TYPE = 1, 2


class Type:
    TENSOR, SEQUENCE, MAP, SPARSE, OPTIONAL = 1, 4, 5, 8, 9
    # Inside those:
    ELEMENT, SHAPE = 1, 2
    KEY, VALUE = 1, 2


class Shape:
    DIMS = 1
    # Inside a dimension:
    SIZE, NAME = 1, 2


# For each kind of message, the fields that lead to tensors, and the kinds of message in them.
TOWARDS_TENSORS: dict[type, dict[int, type]] = {
    Model: {Model.GRAPH: Graph, Model.FUNCTIONS: Function},
    Function: {Function.NODES: Node},
    Graph: {Graph.NODES: Node, Graph.INITIALIZERS: Tensor, Graph.SPARSE_INITIALIZERS: SparseTensor},
    Node: {Node.ATTRIBUTES: Attribute},
    Attribute: {
        Attribute.TENSOR: Tensor,
        Attribute.TENSORS: Tensor,
        Attribute.SPARSE_TENSOR: SparseTensor,
        Attribute.GRAPH: Graph,
        Attribute.GRAPHS: Graph,
    },
    SparseTensor: {SparseTensor.VALUES: Tensor, SparseTensor.INDICES: Tensor},
    Tensor: {},
}


def encode_node(operator: str, inputs: list[str], output: str, *more: bytes) -> bytes:
    ends = repeated(Node.INPUTS, inputs), field(Node.OUTPUTS, output)
    return b"".join([field(Node.OPERATOR, operator), *ends, *more])


def encode_attribute(name: str, kind: int, value: bytes) -> bytes:
    """As a field of a node."""
    return field(Node.ATTRIBUTES, field(Attribute.NAME, name), field(Attribute.KIND, kind), value)


def encode_opsets(opsets: dict[str, int]) -> bytes:
    """As fields of a model."""
    return b"".join(
        field(Model.OPSETS, field(Opset.DOMAIN, domain), field(Opset.VERSION, version))
        for domain, version in opsets.items()
    )


def encode_model(opsets: dict[str, int], *graph: bytes) -> bytes:
    return field(Model.IR_VERSION, _IR_VERSION) + field(Model.GRAPH, *graph) + encode_opsets(opsets)
