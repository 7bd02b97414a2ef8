"""Setting an attribute of some operators, in a model's graph, its subgraphs and its functions."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

from ort_cffi.model import fields
from ort_cffi.model.model_file import ONNX_DOMAIN, ModelFile
from ort_cffi.model.wire import Blob, Message, field, repeated

# The attributes that a function is called with, by name.
type _Arguments = Mapping[str, Message]


@dataclass(frozen=True)
class AttributeRule:
    """Which nodes get an attribute, and what its value is.

    Attributes:
        operators: The domain and name of each operator to look at. ONNX's own domain is "".
        name: The attribute's name.
        applies: Whether to set it, given a node and the attribute that it has, if any.
        value: Gives the attribute's kind and its encoded value. It is called once for each node.
    """

    operators: Collection[tuple[str, str]]
    name: str
    applies: Callable[[Message, Message | None], bool]
    value: Callable[[Message], tuple[int, bytes]]


def with_attribute(source: ModelFile, rule: AttributeRule) -> ModelFile:
    """The model with the rule applied. It is `source` itself if no node needs that."""
    names = (re.escape(field(fields.Node.OPERATOR, name)) for _, name in rule.operators)
    if not re.search(b"|".join(names), source.proto.data):
        return source
    survey = _Editor(source.proto, replace(rule, value=lambda _: (0, b"")))
    survey.edit_model()
    if not survey.changes:  # Only a change makes it worth reading more than the outline.
        return source
    return source.rewritten(_Editor(Message(source.contents()), rule).edit_model())


class _Editor:
    """Gives each call a copy of its function, since two calls may need different values."""

    def __init__(self, model: Message, rule: AttributeRule) -> None:
        self.changes = 0
        self._model, self._rule = model, rule
        self._copies: list[bytes] = []
        self._functions = {
            _function_key(function): function for function in model.messages(fields.Model.FUNCTIONS)
        }

    def edit_model(self) -> bytes:
        graph = self._edit_nodes(self._model.message(fields.Model.GRAPH), fields.Graph.NODES, {})
        edited = self._model.replacing(fields.Model.GRAPH, [graph])
        return edited + repeated(fields.Model.FUNCTIONS, self._copies)

    def _edit_nodes(self, owner: Message, number: int, arguments: _Arguments) -> bytes:
        nodes = [self._edit_node(node, arguments) for node in owner.messages(number)]
        return owner.replacing(number, nodes)

    def _edit_node(self, node: Message, arguments: _Arguments) -> Blob:
        rule = self._rule
        domain, operator = _domain(node, fields.Node.DOMAIN), node.text(fields.Node.OPERATOR)
        attributes = _by_name(node, fields.Node.ATTRIBUTES)
        given = _resolved(attributes, arguments)
        if (domain, operator) in rule.operators and rule.applies(node, given.get(rule.name)):
            self.changes += 1
            others = [each.data for name, each in attributes.items() if name != rule.name]
            added = fields.encode_attribute(rule.name, *rule.value(node))
            return node.replacing(fields.Node.ATTRIBUTES, others) + added

        if function := self._functions.get((domain, operator, node.text(fields.Node.OVERLOAD))):
            name = self._edit_function(function, given)
            node = Message(node.replacing(fields.Node.OPERATOR, [name]))
        edited = [self._edit_subgraph(each, arguments) for each in attributes.values()]
        return node.replacing(fields.Node.ATTRIBUTES, edited)

    def _edit_subgraph(self, attribute: Message, arguments: _Arguments) -> Blob:
        if fields.Attribute.GRAPH not in attribute:
            return attribute.data
        graph = attribute.message(fields.Attribute.GRAPH)
        edited = self._edit_nodes(graph, fields.Graph.NODES, arguments)
        return attribute.replacing(fields.Attribute.GRAPH, [edited])

    def _edit_function(self, function: Message, given: _Arguments) -> str:
        """The name of the function that one call is to use: a new one, if its body changes."""
        name, changes_before = function.text(fields.Function.NAME), self.changes
        arguments = {**_by_name(function, fields.Function.DEFAULTS), **given}
        edited = self._edit_nodes(function, fields.Function.NODES, arguments)
        if self.changes == changes_before:
            return name
        name = f"{name}_with_{self._rule.name}_{len(self._copies)}"
        self._copies.append(Message(edited).replacing(fields.Function.NAME, [name]))
        return name


def _domain(message: Message, number: int) -> str:
    domain = message.text(number)
    return "" if domain == ONNX_DOMAIN else domain


def _function_key(function: Message) -> tuple[str, str, str]:
    name, overload = function.text(fields.Function.NAME), function.text(fields.Function.OVERLOAD)
    return _domain(function, fields.Function.DOMAIN), name, overload


def _by_name(owner: Message, number: int) -> dict[str, Message]:
    return {each.text(fields.Attribute.NAME): each for each in owner.messages(number)}


def _resolved(attributes: Mapping[str, Message], arguments: _Arguments) -> dict[str, Message]:
    """In a function, an attribute may refer to an argument, and is absent if that is."""
    resolved = {}
    for name, attribute in attributes.items():
        reference = attribute.text(fields.Attribute.REFERENCE)
        if not reference:
            resolved[name] = attribute
        elif reference in arguments:
            resolved[name] = arguments[reference]
    return resolved
