"""The field numbers of the ONNX messages that we read or write."""

from ort_cffi.onnx_format.wire import field

_IR_VERSION = 10


class Model:
    IR_VERSION, PRODUCER, DOMAIN, VERSION, DESCRIPTION, GRAPH, OPSETS = 1, 2, 4, 5, 6, 7, 8
    CUSTOM, FUNCTIONS = 14, 25


class Opset:
    DOMAIN, VERSION = 1, 2


class Entry:
    KEY, VALUE = 1, 2


class Function:
    NODES = 7


class Graph:
    NODES, NAME, INITIALIZERS, DESCRIPTION, INPUTS, OUTPUTS = 1, 2, 5, 10, 11, 12
    VALUES, SPARSE_INITIALIZERS = 13, 15


class Node:
    INPUTS, OUTPUTS, NAME, OPERATOR, ATTRIBUTES, DOMAIN = 1, 2, 3, 4, 5, 7


class Attribute:
    NAME, INTEGER, TENSOR, GRAPH, INTEGERS, TEXTS, TENSORS, GRAPHS = 1, 3, 5, 6, 8, 9, 10, 11
    KIND, SPARSE_TENSOR = 20, 22


class Kind:
    """The values of `Attribute.KIND`."""

    INTEGER, TENSOR, INTEGERS, TEXTS = 2, 4, 7, 8


class Tensor:
    DIMS, ELEMENT, STRINGS, NAME, RAW_DATA, EXTERNAL_DATA, IS_EXTERNAL = 1, 2, 6, 8, 9, 13, 14


class SparseTensor:
    VALUES, INDICES = 1, 2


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


def encode_node(operator: str, inputs: list[str], output: str, *more: bytes) -> bytes:
    ends = [*(field(Node.INPUTS, name) for name in inputs), field(Node.OUTPUTS, output)]
    return b"".join([field(Node.OPERATOR, operator), *ends, *more])


def encode_attribute(name: str, kind: int, value: bytes) -> bytes:
    """As a field of a node."""
    return field(Node.ATTRIBUTES, field(Attribute.NAME, name), field(Attribute.KIND, kind), value)


def encode_model(opsets: dict[str, int], *graph: bytes) -> bytes:
    imports = [
        field(Model.OPSETS, field(Opset.DOMAIN, domain), field(Opset.VERSION, version))
        for domain, version in opsets.items()
    ]
    return b"".join([field(Model.IR_VERSION, _IR_VERSION), field(Model.GRAPH, *graph), *imports])
