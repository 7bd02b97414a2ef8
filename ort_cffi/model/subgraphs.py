"""Making sure that each output of a subgraph is a value of its own.

The runtime's If, Loop and Scan assume that it is. They leave an output unwritten if another has the
same value, and Loop moves the contents out of strings and sequences that others still hold. So any
output that is repeated, passed through or taken from outside is replaced with a copy.
"""

import re
from collections import ChainMap
from typing import NamedTuple

import numpy as np

from ort_cffi.model import fields
from ort_cffi.model.declarations import decode_value, encode_value
from ort_cffi.model.model_file import ONNX_DOMAIN, opsets_in
from ort_cffi.model.wire import Blob, Message, field, repeated
from ort_cffi.types.dtypes import BOOL, STRING
from ort_cffi.types.value_types import ANY_TENSOR, OpaqueType, TensorType, Type

_OWNERS = ("If", "Loop", "Scan", "SequenceMap")
# A quick test of an encoded message, which spares parsing it.
_may_have_subgraphs = re.compile(
    b"|".join(re.escape(field(fields.Node.OPERATOR, name)) for name in _OWNERS)
).search
# Subgraphs can give sequences from this opset, but Identity takes them only from the next.
_OPSET_WITHOUT_SEQUENCE_IDENTITY = 13
# Every other operator of ONNX's gives only tensors. The empty name stands for other domains.
_may_give_containers = re.compile("|If|Loop|Identity|.*Sequence.*|Optional.*").fullmatch


class _Scope(NamedTuple):
    opset: int
    types: ChainMap[str, Type]  # Of the values whose types are declared, or follow from those.


class OutputCopier:
    """Edits one model, and notes what it finds."""

    def __init__(self) -> None:
        self.copies = 0
        self.collects_strings = False

    def edit_model(self, model: Message) -> Blob:
        if not _may_have_subgraphs(model.data):
            return model.data
        graph = model.message(fields.Model.GRAPH)
        scope = _enter(graph, _outermost(model, fields.Model.OPSETS))
        nodes = [self._edit_node(node, scope) for node in graph.blobs(fields.Graph.NODES)]
        functions = map(self._edit_function, model.messages(fields.Model.FUNCTIONS))
        return b"".join([
            model.without(fields.Model.GRAPH, fields.Model.FUNCTIONS),
            field(fields.Model.GRAPH, graph.replacing(fields.Graph.NODES, nodes)),
            repeated(fields.Model.FUNCTIONS, functions),
        ])  # fmt: skip

    def _edit_function(self, function: Message) -> Blob:
        scope = _outermost(function, fields.Function.OPSETS)
        nodes = [self._edit_node(node, scope) for node in function.blobs(fields.Function.NODES)]
        return function.replacing(fields.Function.NODES, nodes)

    def _edit_node(self, data: memoryview, scope: _Scope) -> Blob:
        if not _may_have_subgraphs(data):
            return data
        node = Message(data)
        attributes: list[Blob] = []
        for attribute in node.messages(fields.Node.ATTRIBUTES):
            if fields.Attribute.GRAPH in attribute:
                graph = self._edit_subgraph(attribute.message(fields.Attribute.GRAPH), node, scope)
                attributes.append(attribute.replacing(fields.Attribute.GRAPH, [graph]))
            else:
                attributes.append(attribute.data)
        return node.replacing(fields.Node.ATTRIBUTES, attributes)

    def _edit_subgraph(self, graph: Message, owner: Message, outer: _Scope) -> Blob:
        scope = _enter(graph, outer)
        nodes = [self._edit_node(node, scope) for node in graph.blobs(fields.Graph.NODES)]
        if _operator(owner) not in _OWNERS:
            return graph.replacing(fields.Graph.NODES, nodes)

        producers = {
            name: _operator(node)
            for node in graph.messages(fields.Graph.NODES)
            for name in node.texts(fields.Node.OUTPUTS)
        }
        inputs = [decode_value(value).name for value in graph.messages(fields.Graph.INPUTS)]
        outputs: list[Blob] = []
        for index, output in enumerate(graph.messages(fields.Graph.OUTPUTS)):
            name = output.text(fields.ValueInfo.NAME)
            producer = producers.pop(name, None)  # A repeated output finds none.
            # In a loop's body, Identity gives the very value that it takes. An If or a function
            # can be reduced to an Identity.
            may_be_shared = producer in (None, "Identity", "If", "")
            twin = f"{name} (copy {self.copies})"
            if self._is_emptied(owner, index, len(inputs), name, scope) and may_be_shared:
                nodes.append(_deep_copy(name, twin, inputs[1], scope))
            elif producer is None and _operator(owner) == "Scan":  # It has only tensors.
                nodes += _copy(name, twin, scope.opset, ANY_TENSOR)
            elif producer is None:
                nodes += _copy(name, twin, scope.opset, scope.types.get(name))
            else:
                outputs.append(output.data)
                continue
            self.copies += 1
            outputs.append(output.replacing(fields.ValueInfo.NAME, [twin]))
        rest = graph.without(fields.Graph.NODES, fields.Graph.OUTPUTS)
        return rest + repeated(fields.Graph.NODES, nodes) + repeated(fields.Graph.OUTPUTS, outputs)

    def _is_emptied(
        self, owner: Message, index: int, input_count: int, name: str, scope: _Scope
    ) -> bool:
        """Whether a Loop may move the contents out of this output of its body.

        A body takes a counter, a condition and the carried values. It gives a condition, the
        carried values, and then those that are collected.
        """
        if _operator(owner) != "Loop" or index == 0 or input_count < 2:
            return False
        if index < input_count - 1:
            return not isinstance(scope.types.get(name), TensorType)
        stacked = "".join(owner.texts(fields.Node.OUTPUTS)[index - 1 : index])
        for known in scope.types.get(name), scope.types.get(stacked):
            if isinstance(known, TensorType) and known.dtype is not None:
                self.collects_strings |= known.dtype is STRING
                return known.dtype is STRING
        return True


def _operator(node: Message) -> str:
    """Its name if it is one of ONNX's own, and otherwise empty."""
    is_standard = node.text(fields.Node.DOMAIN) in ("", ONNX_DOMAIN)
    return node.text(fields.Node.OPERATOR) if is_standard else ""


def _outermost(message: Message, number: int) -> _Scope:
    return _Scope(opsets_in(message, number).get(ONNX_DOMAIN, 0), ChainMap())


def _enter(graph: Message, outer: _Scope) -> _Scope:
    types = outer.types.new_child()
    for number in fields.Graph.INPUTS, fields.Graph.VALUES, fields.Graph.OUTPUTS:
        for info in map(decode_value, graph.messages(number)):
            if not isinstance(info.type, OpaqueType):
                types[info.name] = info.type
    for node in graph.messages(fields.Graph.NODES):
        operator = _operator(node)
        known: Type | None = None if _may_give_containers(operator) else ANY_TENSOR
        if operator == "Identity":
            known = types.get(node.text(fields.Node.INPUTS))
        for name in node.texts(fields.Node.OUTPUTS):
            if known and name not in types.maps[0]:
                types[name] = known
    return _Scope(outer.opset, types)


def _copy(name: str, twin: str, opset: int, known: Type | None) -> list[bytes]:
    """The nodes that give a value a second name, in any opset."""
    if opset != _OPSET_WITHOUT_SEQUENCE_IDENTITY or isinstance(known, TensorType):
        return [fields.encode_node("Identity", [name], twin)]
    # A Loop that makes no turn gives a copy of what it carries.
    zero, counter, condition, carried = (f"{twin} {part}" for part in ("0", "i", "go", "value"))
    value = fields.encode_attribute(
        "value_int", fields.Kind.INTEGER, field(fields.Attribute.INTEGER, 0)
    )
    inputs = [
        encode_value(counter, np.dtype(np.int64), []),
        encode_value(condition, BOOL, []),
        field(fields.ValueInfo.NAME, carried),
    ]
    body = _graph_attribute("body", [], [condition, carried], repeated(fields.Graph.INPUTS, inputs))
    return [
        fields.encode_node("Constant", [], zero, value),
        fields.encode_node("Loop", [zero, "", name], twin, body),
    ]


def _deep_copy(name: str, twin: str, condition: str, scope: _Scope) -> bytes:
    """An If copies a value of any type that Loop takes, and its condition stops it being folded."""
    branches = []
    for branch in "then_branch", "else_branch":
        result = f"{twin} {branch}"
        nodes = _copy(name, result, scope.opset, scope.types.get(name))
        branches.append(_graph_attribute(branch, nodes, [result]))
    return fields.encode_node("If", [condition], twin, *branches)


def _graph_attribute(name: str, nodes: list[bytes], outputs: list[str], *more: bytes) -> bytes:
    graph = field(
        fields.Attribute.GRAPH,
        field(fields.Graph.NAME, name),
        repeated(fields.Graph.NODES, nodes),
        repeated(fields.Graph.OUTPUTS, (field(fields.ValueInfo.NAME, each) for each in outputs)),
        *more,
    )
    return fields.encode_attribute(name, fields.Kind.GRAPH, graph)
