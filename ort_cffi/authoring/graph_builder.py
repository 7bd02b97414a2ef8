"""A `Graph`'s parts, and the model that they make, alone or around a base."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ort_cffi.errors import InputError, ModelError, listing
from ort_cffi.model import walk
from ort_cffi.model.building import make_attribute
from ort_cffi.model.declarations import value_info, weight_types
from ort_cffi.model.model_file import ModelFile
from ort_cffi.model.names import ONNX_DOMAIN, text
from ort_cffi.model.other_formats import why_not_a_model
from ort_cffi.model.outline import MAX_BYTES
from ort_cffi.model.proto import AttributeProto, GraphProto, NodeProto, TensorProto, ValueInfoProto
from ort_cffi.model.tensor_data import make_header, make_tensor, raw_data
from ort_cffi.types.arguments import as_integer, as_text, refusal
from ort_cffi.types.dtypes import STRING, Array
from ort_cffi.types.value_types import ANY_TENSOR
from ort_cffi.values.arrays import as_array
from ort_cffi.values.strings import as_bytes

# Constants beyond this size in all become external data, to keep the model within its limit.
_MOST_EMBEDDED_BYTES = MAX_BYTES * 3 // 4


@dataclass
class Parts:
    """What has been added to a graph. Nodes and declarations are encoded, as pickles hold them."""

    opsets: dict[str, int]
    inputs: dict[str, bytes] = field(default_factory=dict)
    outputs: dict[str, bytes] = field(default_factory=dict)
    initializers: dict[str, Array] = field(default_factory=dict)
    nodes: list[bytes] = field(default_factory=list)
    defined: set[str] = field(default_factory=set)  # The names of all their values.


def assemble(parts: Parts, base: ModelFile) -> ModelFile:
    """The base with the parts added. The runtime puts the nodes in order as it loads."""
    if base.is_ort_format:
        raise ModelError("A model in ORT format cannot be extended.")
    if cause := why_not_a_model(base):
        raise base.error(cause)
    nodes = [NodeProto.FromString(node) for node in parts.nodes]
    _check_names(parts, nodes, base.outline.graph)
    model = base.copy_outline()
    model.graph.node.extend(nodes)
    _declare_values(parts, base.outline.graph, model.graph)
    external = _add_initializers(parts.initializers, base, model.graph)
    for domain, version in parts.opsets.items():
        if (domain or ONNX_DOMAIN) not in base.opsets:
            model.opset_import.add(domain=domain, version=version)
    assembled = base.rewritten(base.with_outline(model).contents())
    assembled.supplied = {**base.supplied, **external}
    return assembled


def names_in(base: ModelFile) -> set[str]:
    """Of a model's values and nodes."""
    graph = base.outline.graph
    nodes = (node.name for node in graph.node)
    return set(map(text, (*walk.given_names(graph), *walk.computed_names(graph), *nodes)))


def as_identifier(what: str, value: object) -> str:
    """The name of an operator, a domain or an attribute, which has to be UTF-8."""
    name = as_text(what, value)
    if name.encode(errors="ignore").decode() != name:
        raise refusal(what, "valid text", value)
    return name


def as_attribute(name: str, value: object) -> AttributeProto:
    """The value is a number, text, a list of one of those, or an array."""
    what, name = f"Attribute {name!r}", as_identifier("An attribute's name", name)
    # A numpy scalar is a number, except as the `value` of Constant or ConstantOfShape.
    if isinstance(value, np.ndarray) or (name == "value" and isinstance(value, np.generic)):
        return make_attribute(name, _embedded("", as_array(value, ANY_TENSOR)))

    is_list = isinstance(value, list | tuple | range)
    given = list(value) if isinstance(value, list | tuple | range) else [value]
    items: list[Any] = [item.item() if isinstance(item, np.generic) else item for item in given]
    if all(isinstance(item, int) for item in items):
        items = [as_integer(what, item, least=-(2**63)) for item in items]
    elif all(isinstance(item, int | float) for item in items):
        try:
            items = [struct.unpack("<f", struct.pack("<f", item))[0] for item in items]
        except OverflowError, struct.error:
            raise InputError(f"{what} does not fit in a float32.") from None
    elif all(isinstance(item, str | bytes) for item in items):
        items = [as_bytes(item) for item in items]
    else:
        raise InputError(f"{what} must be a number, text, a list of one kind, or an array.")
    return make_attribute(name, items if is_list else items[0])


def _embedded(name: str, array: Array) -> TensorProto:
    if array.dtype == STRING:
        array = np.array([as_bytes(item) for item in array.flat], STRING).reshape(array.shape)
    return make_tensor(name, array)


def _check_names(parts: Parts, nodes: list[NodeProto], base: GraphProto) -> None:
    """The runtime accepts an output that nothing produces, and ignores a second initializer."""
    produced = {*map(text, walk.computed_names(base)), *weight_types(base)}
    if twice := sorted((parts.defined - parts.inputs.keys()) & produced):
        raise ModelError(
            f"The base model has its own {listing(twice)}. Use another name, or replace an "
            "initializer with Session(initializers=)."
        )
    known = {"", *parts.defined, *produced, *(text(value.name) for value in base.input)}
    used = [text(name) for node in nodes for name in node.input]
    if undefined := [name for name in dict.fromkeys([*used, *parts.outputs]) if name not in known]:
        raise ModelError(f"The graph is invalid: nothing defines {listing(undefined)}.")
    if not parts.outputs and not base.output:
        raise ModelError("The graph is invalid: it has no output.")


def _declare_values(parts: Parts, base: GraphProto, graph: GraphProto) -> None:
    """Give a copy of the base its new inputs and outputs."""
    old = {text(value.name): value for value in (*base.input, *base.output)}
    del graph.input[:]
    graph.input.extend(_keeping_types(parts.inputs, old, shape_is_fixed=True))
    for value in base.input:
        if (name := text(value.name)) not in parts.defined:
            graph.input.append(value)
        elif name not in parts.inputs and name not in parts.outputs:
            # An input that is now produced keeps its type, so the runtime checks what it is given.
            graph.value_info.append(value)
    if parts.outputs:
        del graph.output[:]
        graph.output.extend(_keeping_types(parts.outputs, old, shape_is_fixed=False))


def _keeping_types(
    declarations: Mapping[str, bytes], old: Mapping[str, ValueInfoProto], *, shape_is_fixed: bool
) -> list[ValueInfoProto]:
    """The declarations, except that the base's values keep the types that it gave them."""
    kept = []
    for name, encoded in declarations.items():
        declaration = ValueInfoProto.FromString(encoded)
        new, before = value_info(declaration), value_info(old.get(name, declaration))
        changes_shape = new.shape is not None and new.shape != before.shape
        if new.dtype != before.dtype or (shape_is_fixed and changes_shape):
            raise ModelError(f"{name!r} is {before.type}, and cannot become {new.type}.")
        kept.append(old[name] if name in old and new.shape is None else declaration)
    return kept


def _add_initializers(
    arrays: Mapping[str, Array], base: ModelFile, graph: GraphProto
) -> dict[str, bytes]:
    """It gives the data of those that have to be external."""
    external: dict[str, bytes] = {}
    room = _MOST_EMBEDDED_BYTES - base.size
    for name, array in arrays.items():
        if array.dtype == STRING:
            tensor = _embedded(name, array)
        elif array.nbytes <= room:
            room -= array.nbytes
            tensor = make_header(name, array)
            tensor.omitted.append(base.encoded_outline.note_for(raw_data(array)))
        else:
            location = f"(constant {len(external)})"
            external[location] = raw_data(array)
            tensor = make_tensor(name, array, location)
        graph.initializer.append(tensor)
    return external
