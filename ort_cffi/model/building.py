"""Making the parts of a model, and whole models of one node."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ort_cffi.model.names import encoded
from ort_cffi.model.proto import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
)
from ort_cffi.types.dtypes import DType, element

type Name = str | bytes
type Dims = Iterable[int | str | None]
type AttributeValue = (
    int | float | Name | TensorProto | GraphProto | Sequence[int] | Sequence[float] | Sequence[Name]
)

_IR_VERSION = 10
_OPSET = 18


def one_node_model(
    operator: str, inputs: Mapping[str, DType], domain: str = "", **attributes: AttributeValue
) -> bytes:
    """A model that applies an operator to tensors of any shape. Its one output is "result"."""
    graph = GraphProto(
        node=[make_node(operator, inputs, ["result"], domain, **attributes)],
        input=[make_value(name, dtype) for name, dtype in inputs.items()],
        output=[make_value("result")],
    )
    return make_model(graph, {domain: 1, "": _OPSET}).SerializeToString()


def make_model(graph: GraphProto, opsets: Mapping[str, int]) -> ModelProto:
    model = ModelProto(ir_version=_IR_VERSION, graph=graph)
    for domain, version in opsets.items():
        model.opset_import.add(domain=domain, version=version)
    return model


def make_node(
    operator: str,
    inputs: Iterable[Name],
    outputs: Iterable[Name],
    domain: str = "",
    /,
    **attributes: AttributeValue,
) -> NodeProto:
    return NodeProto(
        op_type=operator,
        domain=domain,
        input=map(encoded, inputs),
        output=map(encoded, outputs),
        attribute=[make_attribute(name, value) for name, value in attributes.items()],
    )


def make_attribute(name: str, value: AttributeValue) -> AttributeProto:
    """Its type follows from the value's. A list with any float in it is a list of floats."""
    kinds = AttributeProto
    match value:
        case int():
            return AttributeProto(name=name, type=kinds.INT, i=value)
        case float():
            return AttributeProto(name=name, type=kinds.FLOAT, f=value)
        case str() | bytes():
            return AttributeProto(name=name, type=kinds.STRING, s=encoded(value))
        case TensorProto():
            return AttributeProto(name=name, type=kinds.TENSOR, t=value)
        case GraphProto():
            return AttributeProto(name=name, type=kinds.GRAPH, g=value)
    items: Sequence[Any] = value
    if all(isinstance(item, int) for item in items):
        return AttributeProto(name=name, type=kinds.INTS, ints=items)
    if isinstance(items[0], str | bytes):
        return AttributeProto(name=name, type=kinds.STRINGS, strings=map(encoded, items))
    return AttributeProto(name=name, type=kinds.FLOATS, floats=items)


def make_value(name: Name, dtype: DType | None = None, dims: Dims | None = None) -> ValueInfoProto:
    """Declare a tensor, whose dimensions are sizes, names or None. The runtime infers the rest."""
    value = ValueInfoProto(name=encoded(name))
    if dtype is not None:
        value.type.tensor_type.elem_type = element(dtype).onnx_code
    if dims is not None:
        shape = value.type.tensor_type.shape
        shape.SetInParent()  # A scalar's shape is there, though it is empty.
        for dim in dims:
            if isinstance(dim, int):
                shape.dim.add(dim_value=dim)
            else:
                shape.dim.add(dim_param=encoded(dim) if dim else None)
    return value
