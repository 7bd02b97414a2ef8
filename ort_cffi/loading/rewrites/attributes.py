"""Setting an attribute of some operators, in a model's graph, its subgraphs and its functions."""

from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from typing import NamedTuple

from ort_cffi.model import walk
from ort_cffi.model.building import AttributeValue, make_attribute
from ort_cffi.model.model_file import ModelFile
from ort_cffi.model.proto import AttributeProto, ModelProto, NodeProto

# The attributes that a function is called with, by name.
type _Arguments = Mapping[str, AttributeProto]


class AttributeRule(NamedTuple):
    """Which nodes get an attribute, and what its value is.

    Attributes:
        operators: The domain and name of each operator to look at. ONNX's own domain is "".
        name: The attribute's name.
        value: Given a node and the attribute that it has, if any: its new value, or None.
    """

    operators: Collection[tuple[str, str]]
    name: str
    value: Callable[[NodeProto, AttributeProto | None], AttributeValue | None]


def with_attribute(source: ModelFile, rule: AttributeRule) -> ModelFile:
    """The model with the rule applied. It is `source` itself if no node needs that."""
    if not source.encoded_outline.may_use(*(name for _, name in rule.operators)):
        return source
    model = source.copy_outline()
    return source.with_outline(model) if _Editor(model, rule).edit(model.graph, {}) else source


class _Editor:
    """Gives each call a copy of its function, since two calls may need different values."""

    def __init__(self, model: ModelProto, rule: AttributeRule) -> None:
        self._model, self._rule = model, rule
        self._functions = walk.functions_of(model)

    def edit(self, body: walk.Body, arguments: _Arguments) -> int:
        """Apply the rule to a graph or a function, and count the nodes that it changes."""
        return sum(self._edit_node(node, arguments) for node in list(walk.nodes(body)))

    def _edit_node(self, node: NodeProto, arguments: _Arguments) -> bool:
        rule, function = self._rule, self._functions.get(walk.call_of(node))
        if walk.operator_of(node) in rule.operators:
            value = rule.value(node, _resolved(node, arguments).get(rule.name))
            if value is not None:
                attribute = walk.attributes_of(node).get(rule.name) or node.attribute.add()
                attribute.CopyFrom(make_attribute(rule.name, value))
                return True
        if function is None:
            return False
        copy = deepcopy(function)
        if not self.edit(copy, walk.attributes_of(function) | _resolved(node, arguments)):
            return False
        copy.name = node.op_type = f"{copy.name}_with_{rule.name}_{len(self._model.functions)}"
        self._model.functions.append(copy)
        return True


def _resolved(node: NodeProto, arguments: _Arguments) -> dict[str, AttributeProto]:
    """In a function, an attribute may refer to an argument, and is absent if that is."""
    resolved = {}
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            resolved[attribute.name] = attribute
        elif attribute.ref_attr_name in arguments:
            resolved[attribute.name] = arguments[attribute.ref_attr_name]
    return resolved
