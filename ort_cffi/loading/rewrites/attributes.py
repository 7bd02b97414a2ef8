"""Setting an attribute of some operators, in a model's graph, its subgraphs and its functions."""

from collections.abc import Callable, Collection, Mapping
from copy import deepcopy

from ort_cffi.model import walk
from ort_cffi.model.building import AttributeValue, make_attribute
from ort_cffi.model.model_file import ModelFile
from ort_cffi.model.proto import AttributeProto, NodeProto

# Given a node and the attribute that it has, if any: its new value, or None to leave it.
type _Choose = Callable[[NodeProto, AttributeProto | None], AttributeValue | None]
# The attributes that a function is called with, by name.
type _Arguments = Mapping[str, AttributeProto]


def with_attribute(
    source: ModelFile, operators: Collection[tuple[str, str]], name: str, choose: _Choose
) -> ModelFile:
    """The model with an attribute set. It is `source` itself if no node needs that.

    `operators` has the domain and name of each operator to look at. ONNX's own domain is "".
    """
    if not source.encoded_outline.may_use(*(operator for _, operator in operators)):
        return source
    model = source.copy_outline()
    functions = walk.functions_of(model)

    def edit(body: walk.Body, arguments: _Arguments) -> int:
        """Count the nodes that change in a graph or a function."""
        return sum(edit_node(node, arguments) for node in list(walk.nodes(body)))

    def edit_node(node: NodeProto, arguments: _Arguments) -> bool:
        if walk.operator_of(node) in operators:
            value = choose(node, _resolved(node, arguments).get(name))
            if value is not None:
                attribute = walk.attributes_of(node).get(name) or node.attribute.add()
                attribute.CopyFrom(make_attribute(name, value))
                return True
        function = functions.get(walk.call_of(node))
        if function is None:
            return False
        copy = deepcopy(function)  # Two calls of a function may need different values.
        if not edit(copy, walk.attributes_of(function) | _resolved(node, arguments)):
            return False
        copy.name = node.op_type = f"{copy.name}_with_{name}_{len(model.functions)}"
        model.functions.append(copy)
        return True

    return source.with_outline(model) if edit(model.graph, {}) else source


def _resolved(node: NodeProto, arguments: _Arguments) -> dict[str, AttributeProto]:
    """In a function, an attribute may refer to an argument, and is absent if that is."""
    resolved = {}
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            resolved[attribute.name] = attribute
        elif attribute.ref_attr_name in arguments:
            resolved[attribute.name] = arguments[attribute.ref_attr_name]
    return resolved
