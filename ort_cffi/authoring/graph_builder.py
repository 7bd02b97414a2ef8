"""A `Graph`'s parts, and the model that they make, alone or around a base."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field as dataclass_field
from typing import Any

import numpy as np

from ort_cffi.errors import InputError, ModelError, listing
from ort_cffi.loading import weights
from ort_cffi.model import fields
from ort_cffi.model.declarations import decode_value
from ort_cffi.model.model_file import MAX_BYTES, ONNX_DOMAIN, ModelFile
from ort_cffi.model.other_formats import why_not_a_model
from ort_cffi.model.tensors import encode_header, encode_reference
from ort_cffi.model.wire import Blob, Message, field, float_fields, repeated
from ort_cffi.types.arguments import as_integer, as_text
from ort_cffi.types.dtypes import STRING, Array
from ort_cffi.types.value_types import ANY_TENSOR
from ort_cffi.values.arrays import as_array
from ort_cffi.values.strings import as_bytes

# Constants beyond this size in all become external data, to keep the model within its limit.
_MOST_EMBEDDED_BYTES = MAX_BYTES * 3 // 4


@dataclass
class Parts:
    """What has been added to a graph. Nodes and declarations are held as ONNX encodes them."""

    opsets: dict[str, int]
    inputs: dict[str, bytes] = dataclass_field(default_factory=dict)
    outputs: dict[str, bytes] = dataclass_field(default_factory=dict)
    initializers: dict[str, Array] = dataclass_field(default_factory=dict)
    nodes: list[bytes] = dataclass_field(default_factory=list)
    defined: set[str] = dataclass_field(default_factory=set)  # The names of all their values.


def empty_model(opset: int) -> bytes:
    return fields.encode_model({"": opset}, field(fields.Graph.NAME, "graph"))


def assemble(parts: Parts, base: ModelFile) -> ModelFile:
    """The base with the parts added. The runtime puts the nodes in order as it loads."""
    if base.is_ort_format:
        raise ModelError("A model in ORT format cannot be extended.")
    if cause := why_not_a_model(base):
        raise base.error(cause)
    _check_names(parts, base)
    old_inputs = _declarations(base.graph, fields.Graph.INPUTS)
    old_outputs = _declarations(base.graph, fields.Graph.OUTPUTS)
    old_values = {**old_inputs, **old_outputs}
    inputs = _keeping_types(parts.inputs, old_values, shape_is_fixed=True)
    inputs += [value for name, value in old_inputs.items() if name not in parts.defined]
    outputs = _keeping_types(parts.outputs, old_values, shape_is_fixed=False)
    # A base's input that is now produced keeps its type, so the runtime checks what it is given.
    produced = parts.defined - parts.inputs.keys() - parts.outputs.keys()
    inner_values = [value for name, value in old_inputs.items() if name in produced]
    tensors, external = _encode_initializers(parts.initializers, base)

    model = Message(base.contents())
    graph = field(
        fields.Model.GRAPH,
        model.message(fields.Model.GRAPH).without(fields.Graph.INPUTS, fields.Graph.OUTPUTS),
        repeated(fields.Graph.NODES, parts.nodes),
        repeated(fields.Graph.INITIALIZERS, tensors),
        repeated(fields.Graph.INPUTS, inputs),
        repeated(fields.Graph.OUTPUTS, outputs or old_outputs.values()),
        repeated(fields.Graph.VALUES, inner_values),
    )
    opsets = {
        domain: version
        for domain, version in parts.opsets.items()
        if (domain or ONNX_DOMAIN) not in base.opsets
    }
    rest = model.without(fields.Model.GRAPH)
    assembled = base.rewritten(b"".join([rest, graph, fields.encode_opsets(opsets)]))
    assembled.supplied = {**base.supplied, **external}
    return assembled


def names_in(base: ModelFile) -> set[str]:
    """Of a model's values and nodes."""
    nodes = base.graph.messages(fields.Graph.NODES)
    inputs = _declarations(base.graph, fields.Graph.INPUTS)
    return {*inputs, *_produced_in(base), *(node.text(fields.Node.NAME) for node in nodes)}


def encode_attribute(name: str, value: object) -> bytes:
    """As a field of a node. The value is a number, text, a list of one of those, or an array."""
    what, numbers, kinds = f"Attribute {name!r}", fields.Attribute, fields.Kind
    # A numpy scalar is a number, except as the `value` of Constant or ConstantOfShape.
    if isinstance(value, np.ndarray) or (name == "value" and isinstance(value, np.generic)):
        array = as_array(value, ANY_TENSOR)
        tensor = encode_header("", array.dtype, array.shape) + weights.encode_data(array)
        return fields.encode_attribute(name, kinds.TENSOR, field(numbers.TENSOR, tensor))

    is_list = isinstance(value, list | tuple | range)
    given = list(value) if isinstance(value, list | tuple | range) else [value]
    items: list[Any] = [item.item() if isinstance(item, np.generic) else item for item in given]
    if all(isinstance(item, int) for item in items):
        kind = kinds.INTEGERS if is_list else kinds.INTEGER
        integers = [as_integer(what, item, least=-(2**63)) for item in items]
        encoded = repeated(numbers.INTEGERS if is_list else numbers.INTEGER, integers)
    elif all(isinstance(item, int | float) for item in items):
        kind = kinds.FLOATS if is_list else kinds.FLOAT
        try:
            encoded = float_fields(numbers.FLOATS if is_list else numbers.FLOAT, items)
        except OverflowError, struct.error:
            raise InputError(f"{what} does not fit in a float32.") from None
    elif all(isinstance(item, str | bytes) for item in items):
        kind = kinds.TEXTS if is_list else kinds.TEXT
        encoded = repeated(numbers.TEXTS if is_list else numbers.TEXT, map(as_bytes, items))
    else:
        raise InputError(f"{what} must be a number, text, a list of one kind, or an array.")
    return fields.encode_attribute(as_text("An attribute's name", name), kind, encoded)


def _declarations(graph: Message, number: int) -> dict[str, Blob]:
    return {value.text(fields.ValueInfo.NAME): value.data for value in graph.messages(number)}


def _produced_in(base: ModelFile) -> set[str]:
    nodes = base.graph.messages(fields.Graph.NODES)
    outputs = {name for node in nodes for name in node.texts(fields.Node.OUTPUTS) if name}
    return outputs | base.initializers.keys()


def _check_names(parts: Parts, base: ModelFile) -> None:
    """The runtime accepts an output that nothing produces, and ignores a second initializer."""
    produced = _produced_in(base)
    if twice := sorted((parts.defined - parts.inputs.keys()) & produced):
        raise ModelError(
            f"The base model has its own {listing(twice)}. Use another name, or replace an "
            "initializer with Session(initializers=)."
        )
    known = {"", *parts.defined, *produced, *_declarations(base.graph, fields.Graph.INPUTS)}
    used = [name for node in parts.nodes for name in Message(node).texts(fields.Node.INPUTS)]
    if undefined := [name for name in dict.fromkeys([*used, *parts.outputs]) if name not in known]:
        raise ModelError(f"The graph is invalid: nothing defines {listing(undefined)}.")
    if not parts.outputs and not base.output_names:
        raise ModelError("The graph is invalid: it has no output.")


def _keeping_types(
    declarations: Mapping[str, bytes], old: Mapping[str, Blob], *, shape_is_fixed: bool
) -> list[Blob]:
    """The declarations, except that the base's values keep the types that it gave them."""
    kept: list[Blob] = []
    for name, declaration in declarations.items():
        new = decode_value(Message(declaration))
        before = decode_value(Message(old[name])) if name in old else new
        changes_shape = new.shape is not None and new.shape != before.shape
        if new.dtype != before.dtype or (shape_is_fixed and changes_shape):
            raise ModelError(f"{name!r} is {before.type}, and cannot become {new.type}.")
        kept.append(old[name] if name in old and new.shape is None else declaration)
    return kept


def _encode_initializers(
    arrays: Mapping[str, Array], base: ModelFile
) -> tuple[list[bytes], dict[str, bytes]]:
    """The tensors, and the data of those that have to be external."""
    tensors = []
    external: dict[str, bytes] = {}
    room = _MOST_EMBEDDED_BYTES - base.size
    for name, array in arrays.items():
        header = encode_header(name, array.dtype, array.shape)
        if array.nbytes <= room or array.dtype == STRING:
            room -= array.nbytes
            tensors.append(header + weights.encode_data(array))
        else:
            location = f"(constant {len(external)})"
            external[location] = weights.raw_data(array)
            tensors.append(header + encode_reference(location))
    return tensors, external
