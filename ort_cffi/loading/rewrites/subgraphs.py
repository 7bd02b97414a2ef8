"""Making sure that each output of a subgraph is a value of its own.

The runtime's If, Loop and Scan assume that it is. They leave an output unwritten if another has the
same value, and Loop moves the contents out of strings and sequences that others still hold. So any
output that is repeated, passed through or taken from outside is replaced with a copy.

A sequence that a Loop's body passes on is copied once, before the Loop, and not in each turn.
"""

from collections import ChainMap
from collections.abc import Iterator
from itertools import count, product
from typing import NamedTuple

import numpy as np

from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.model import walk
from ort_cffi.model.building import make_node, make_value
from ort_cffi.model.model_file import opsets_of
from ort_cffi.model.names import ONNX_DOMAIN
from ort_cffi.model.proto import FunctionProto, GraphProto, ModelProto, NodeProto
from ort_cffi.model.tensor_data import make_tensor
from ort_cffi.native import quirks, runtime
from ort_cffi.types.dtypes import BOOL, STRING, element

_OWNERS = ("If", "Loop", "Scan", "SequenceMap")
# In a loop's body, Identity may give the very value that it takes. An If, or a function (which is
# not one of ONNX's operators, and so is ""), can be reduced to an Identity.
_MAY_PASS_ON = ("Identity", "If", "")
# Subgraphs can give sequences from this opset, but Identity takes them only from the next.
_FIRST_OPSET_WITH_SEQUENCES = 13
# The codes of a tensor's element type, where 0 stands for any.
_ANY_ELEMENT, _STRING = 0, element(STRING).onnx_code
# A Loop's node and its body take a count and a condition before the values that are carried.
_FIRST_CARRIED = 2


class _Scope(NamedTuple):
    opset: int
    elements: ChainMap[bytes, int | None]  # Of each value that is known to be a tensor.

    def is_tensor(self, name: bytes) -> bool:
        return self.elements.get(name) is not None


class _Owner(NamedTuple):
    """The node that runs a subgraph, and the graph or function that the node is in."""

    node: NodeProto
    body: walk.Body


def copy_subgraph_outputs(draft: Draft) -> None:
    model = draft.source.copy_outline()
    copier = _Copier(model)
    copier.edit(model.graph, _enter(model.graph, _outermost(model)))
    for function in model.functions:
        copier.edit(function, _enter(function, _outermost(function)))
    if copier.collects_strings and not quirks.loop_collects_strings(runtime().version):
        raise draft.source.error(
            "a Loop that collects strings crashes this ONNX Runtime. Upgrade onnxruntime to 1.28."
        )
    if copier.copies:
        draft.source = draft.source.with_outline(model)


class _Copier:
    """Edits one model, and notes what it finds."""

    def __init__(self, model: ModelProto) -> None:
        self.copies: set[bytes] = set()
        self.collects_strings = False
        self._functions = walk.functions_of(model)
        # A model that we have rewritten and saved has names like ours, even on its initializers.
        encoded = model.SerializeToString()
        self._prefix = next(each for n in count() if (each := b"(copy %d." % n) not in encoded)

    def edit(self, body: walk.Body, scope: _Scope) -> None:
        """Edit each subgraph that is written in a graph or a function."""
        for holder in walk.attribute_holders(body):
            for name, attribute in walk.attributes_of(holder).items():
                if attribute.HasField("g"):
                    inner = _enter(attribute.g, scope)
                    self.edit(attribute.g, inner)
                    self._copy_outputs(attribute.g, list(self._owners(holder, name, body)), inner)

    def _owners(
        self, holder: NodeProto | FunctionProto, attribute: str, body: walk.Body
    ) -> Iterator[_Owner]:
        """The nodes that run an attribute's graph. A function hands it on to nodes of its own."""
        if isinstance(holder, FunctionProto):
            for inner in walk.bodies(holder):
                for node in inner.node:
                    for each in node.attribute:
                        if each.ref_attr_name == attribute:
                            yield from self._owners(node, each.name, inner)
        elif _operator(holder) in _OWNERS:
            yield _Owner(holder, body)
        elif function := self._functions.get(walk.call_of(holder)):
            yield from self._owners(function, attribute, function)

    def _copy_outputs(self, graph: GraphProto, owners: list[_Owner], scope: _Scope) -> None:
        if not owners:
            return
        loops = [owner for owner in owners if owner.node.op_type == "Loop"]
        has_only_tensors = all(owner.node.op_type == "Scan" for owner in owners)
        producers = {name: node for node in graph.node for name in node.output}
        unused = dict(producers)
        carried = {value.name: index for index, value in enumerate(graph.input)}
        carried = {name: index for name, index in carried.items() if index >= _FIRST_CARRIED}
        outputs = {value.name for value in graph.output}
        # The values that a Loop may empty, but that no output so far may be.
        free = carried.keys() | {
            name
            for name, node in producers.items()
            if name not in outputs or _operator(node) in _MAY_PASS_ON
        }
        for index, output in enumerate(graph.output):
            name = output.name
            producer = unused.pop(name, None)  # A repeated output finds none.
            may_be_shared = producer is None or _operator(producer) in _MAY_PASS_ON
            if loops and self._is_emptied(loops[0].node, graph, index, scope) and may_be_shared:
                is_carried = index < len(graph.input) - 1
                if is_carried and (aliases := _aliases(name, producers, scope)) <= free:
                    free -= aliases
                    for loop, start in product(loops, sorted(aliases & carried.keys())):
                        self._copy_start(loop, carried[start], scope.opset)
                    continue
                output.name = self._new_name(name)
                graph.node.append(_deep_copy(name, output.name, graph.input[1].name, scope))
            elif producer is None:
                output.name = self._new_name(name)
                is_tensor = has_only_tensors or scope.is_tensor(name)
                graph.node.extend(_copy(name, output.name, scope.opset, is_tensor))

    def _is_emptied(self, loop: NodeProto, graph: GraphProto, index: int, scope: _Scope) -> bool:
        """Whether a Loop may move the contents out of this output of its body.

        A body takes a counter, a condition and the carried values. It gives a condition, the
        carried values, and then those that are collected.
        """
        name = graph.output[index].name
        if index == 0 or len(graph.input) < _FIRST_CARRIED:
            return False
        if index < len(graph.input) - 1:
            return scope.opset >= _FIRST_OPSET_WITH_SEQUENCES and not scope.is_tensor(name)
        # If the Loop is in a function that was handed this body, its names mean nothing here.
        stacked = loop.output[index - 1 : index] if walk.subgraphs(loop) else []
        for each in name, *stacked:
            if known := scope.elements.get(each):
                self.collects_strings |= known == _STRING
                return known == _STRING
        return True

    def _copy_start(self, loop: _Owner, index: int, opset: int) -> None:
        """Give a Loop a copy of one of its inputs, which it is then free to empty."""
        node, nodes = loop.node, loop.body.node
        if index >= len(node.input) or (name := node.input[index]) in self.copies:
            return
        node.input[index] = self._new_name(name)
        place = next(place for place, each in enumerate(nodes) if each is node)
        for added in reversed(_copy_by_loop(name, node.input[index], opset)):
            nodes.insert(place, added)

    def _new_name(self, name: bytes) -> bytes:
        twin = b"%s %s%d)" % (name, self._prefix, len(self.copies))
        self.copies.add(twin)
        return twin


def _operator(node: NodeProto) -> str:
    """Its name if it is one of ONNX's own, and otherwise empty."""
    domain, operator = walk.operator_of(node)
    return "" if domain else operator


def _aliases(name: bytes, producers: dict[bytes, NodeProto], scope: _Scope) -> set[bytes]:
    """The names that may stand for the same sequence as this one, from which it is passed on."""
    found, waiting = set(), [name]
    while waiting:
        name = waiting.pop()
        if name and name not in found and not scope.is_tensor(name):
            found.add(name)
            if name in producers and _operator(node := producers[name]) in _MAY_PASS_ON:
                waiting += [*walk.read_names(node), *node.output]
    return found


def _outermost(owner: ModelProto | FunctionProto) -> _Scope:
    return _Scope(opsets_of(owner).get(ONNX_DOMAIN, 0), ChainMap())


def _enter(body: walk.Body, outer: _Scope) -> _Scope:
    """The scope inside a body, with the types that are declared there or follow from those."""
    elements = outer.elements.new_child()
    if isinstance(body, GraphProto):
        elements.update((value.name, None) for value in body.input)
        elements.update((tensor.name, tensor.data_type) for tensor in body.initializer)
        for value in (*body.input, *body.value_info, *body.output):
            if value.type.HasField("tensor_type"):
                elements[value.name] = value.type.tensor_type.elem_type
    for node in body.node:
        operator, known = _operator(node), None
        if operator == "Identity":
            known = elements.get(b"".join(node.input))
        elif not _may_give_containers(operator):
            known = _ANY_ELEMENT
        for name in node.output:
            elements.maps[0].setdefault(name, known)
    return _Scope(outer.opset, elements)


def _may_give_containers(operator: str) -> bool:
    return operator in ("", "If", "Loop") or "Sequence" in operator or "Optional" in operator


def _copy(name: bytes, twin: bytes, opset: int, is_tensor: bool) -> list[NodeProto]:
    """The nodes that give a value a second name, in any opset."""
    if is_tensor or opset != _FIRST_OPSET_WITH_SEQUENCES:
        return [make_node("Identity", [name], [twin])]
    return _copy_by_loop(name, twin, opset)


def _copy_by_loop(name: bytes, twin: bytes, opset: int) -> list[NodeProto]:
    """A Loop that makes no turn gives a copy of what it carries, which no optimiser removes."""
    zero, counter, condition, carried = (twin + part for part in (b" 0", b" i", b" go", b" value"))
    no_turns = np.zeros((), np.int64)
    passed_on = [make_value(condition, BOOL, []), make_value(carried)]
    inputs = [make_value(counter, no_turns.dtype, []), *passed_on]
    body = GraphProto(name=b"body", input=inputs, output=passed_on)
    if opset > _FIRST_OPSET_WITH_SEQUENCES:  # In a function, only a node's output gets a type.
        body.output[1].name = twin + b" same"
        body.node.append(make_node("Identity", [carried], [body.output[1].name]))
    return [
        make_node("Constant", [], [zero], value=make_tensor("", no_turns)),
        make_node("Loop", [zero, "", name], [twin], body=body),
    ]


def _deep_copy(name: bytes, twin: bytes, condition: bytes, scope: _Scope) -> NodeProto:
    """An If copies a value of any type that Loop takes, and its condition stops it being folded."""
    branches = {}
    for branch in "then_branch", "else_branch":
        result = b"%s %s" % (twin, branch.encode())
        nodes = _copy(name, result, scope.opset, scope.is_tensor(name))
        branches[branch] = GraphProto(name=branch.encode(), node=nodes, output=[make_value(result)])
    return make_node("If", [condition], [twin], **branches)
