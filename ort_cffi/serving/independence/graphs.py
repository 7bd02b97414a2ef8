"""Following rows through a model: its graph, the branches and loops in it, and its functions."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from operator import eq

import numpy as np

from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.model import walk
from ort_cffi.model.names import encoded
from ort_cffi.model.proto import AttributeProto, FunctionProto, GraphProto, NodeProto
from ort_cffi.serving.independence import computing, shaping  # noqa: F401  # They fill RULES.
from ort_cffi.serving.independence.contents import add_contents, as_items, constant
from ort_cffi.serving.independence.nodes import RULES, Node
from ort_cffi.serving.independence.sizes import ROWS, unknown
from ort_cffi.serving.independence.values import Mixes, Obstacle, Unclear, Value, either
from ort_cffi.types.dtypes import Array
from ort_cffi.types.value_types import ValueInfo

type Known = Value | Obstacle
type Scope = MutableMapping[bytes, Known]

_DOMAINS = {"ai.onnx", *(domain for domain, _ in RULES)}
_UNREADABLE = Obstacle("the graph reads a value before it computes it", True)


def row_axes(
    model: LoadedModel,
    axes: Mapping[str, int | None],
    values: Mapping[str, Array] | None = None,
    fixed_rows: int | None = None,
) -> dict[str, int | Obstacle | None]:
    """Each output's batch axis, or why its rows may not be independent.

    Given an axis, a run that succeeds gives each row what it would get in any other company. The
    axis may still have several entries for each row, so check its size. None says that the output
    does not depend on the rows at all.

    Args:
        model: The model. Nothing is run.
        axes: The inputs' batch axes. An input that has none must be the same for all rows.
        values: Small inputs whose contents are known, such as one that chooses a branch.
        fixed_rows: The size of the batch, if the model takes no other.
    """
    proto = model.outline
    if proto is None:
        return dict.fromkeys(model.output_types, Obstacle("the graph cannot be read", True))
    if any(not isinstance(each, str) and each.domain in _DOMAINS for each in model.operators):
        replaced = Obstacle("a custom operator may take the place of a known one", True)
        return dict.fromkeys(model.output_types, replaced)

    inputs = {
        encoded(name): _input(ValueInfo(name, declared), axes.get(name), (values or {}).get(name))
        for name, declared in model.input_types.items()
    }
    opsets = [each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")]
    follower = _Follower(walk.functions_of(proto), min(opsets, default=0), fixed_rows, {})
    scope = follower.graph(proto.graph, inputs, {})
    found = {name: scope.get(encoded(name), _UNREADABLE) for name in model.output_types}
    return {
        name: (known.fault or known.axis) if isinstance(known, Value) else known
        for name, known in found.items()
    }


def _input(info: ValueInfo, batch_axis: int | None, value: Array | None) -> Known:
    if value is not None:
        return Value(value.shape, items=as_items(value))
    if info.shape is None:
        return Obstacle(f"the input {info.name!r} is not a tensor of known rank", True)
    shape = [unknown() if size is None else size for size in info.shape]
    return Value([ROWS if axis == batch_axis else size for axis, size in enumerate(shape)])


@dataclass(frozen=True)
class _Follower:
    functions: Mapping[tuple[str, str, str], FunctionProto]
    opset: int
    fixed_rows: int | None
    arguments: Mapping[str, AttributeProto]  # The attributes of the function that it is inside.

    def graph(self, graph: GraphProto, inputs: Mapping[bytes, Known], outer: Scope) -> Scope:
        own: dict[bytes, Known] = {each.name: constant(each) for each in graph.initializer}
        own |= {each.values.name: Value(list(each.dims)) for each in graph.sparse_initializer}
        own.update(inputs)
        return self.nodes(graph.node, ChainMap(own, outer) if outer else own)

    def _subgraph(self, graph: GraphProto, inputs: Sequence[Known], outer: Scope) -> list[Known]:
        names = [each.name for each in graph.input]
        scope = self.graph(graph, dict(zip(names, inputs, strict=True)), outer)
        return [scope.get(each.name, _UNREADABLE) for each in graph.output]

    def nodes(self, nodes: Sequence[NodeProto], scope: Scope) -> Scope:
        """The runtime takes nodes in any order, but here one that comes too early is an obstacle."""
        for proto in nodes:
            results = self._node(proto, scope)
            if isinstance(results, Obstacle):
                results = [results] * len(proto.output)
            scope.update(zip(proto.output, results, strict=False))
        return scope

    def _node(self, proto: NodeProto, scope: Scope) -> Sequence[Known] | Obstacle:
        attributes = {each.name: each for each in proto.attribute if not each.ref_attr_name}
        if self.arguments:
            attributes |= {
                each.name: self.arguments[each.ref_attr_name]
                for each in proto.attribute
                if each.ref_attr_name in self.arguments
            }
        operands = {}
        for position, name in enumerate(proto.input):
            if name:
                if isinstance(known := scope.get(name, _UNREADABLE), Obstacle):
                    return known
                operands[position] = known
        node = Node(proto, operands, attributes, self.opset, self.fixed_rows)
        try:
            return self._apply(node, scope)
        except Mixes as problem:
            return Obstacle(f"{node} {problem}", isinstance(problem, Unclear))
        except LookupError, ValueError, TypeError, ArithmeticError, RecursionError:
            # The runtime finds some mistakes only when it runs the node, which it may never do.
            return Obstacle(f"{node} has operands that do not fit it", True)

    def _apply(self, node: Node, scope: Scope) -> Sequence[Known] | Obstacle:
        proto, key = node.proto, walk.operator_of(node.proto)
        if function := self.functions.get(walk.call_of(proto)):
            if key[0] in _DOMAINS:
                raise Mixes("may name both a function and an operator")
            return self._call(function, node)
        match key:
            case "", "Constant":
                return [_constant(node)]
            case "", "If":
                return self._if(node, scope)
            case "", "Loop":
                return self._loop(node, scope)
            case "", "Scan":
                return self._scan(node, scope)
        if (rule := RULES.get(key)) is None:
            return Obstacle(f"{node} is not known to keep rows apart", True)
        for position, operand in node.operands.items():
            if position not in rule.data and not (
                position in rule.sizes and operand.items is not None
            ):
                _check_shared(operand, "takes a setting from the rows")
        results = rule.apply(node)
        results = [results] if isinstance(results, Value) else [*results]
        for result in filter(None, results):
            add_contents(node, rule, result)
        results += [None] * (len(proto.output) - len(results))
        return [each or Obstacle(f"{node} has an output that may mix rows") for each in results]

    def _call(self, function: FunctionProto, node: Node) -> list[Known]:
        arguments = {each.name: each for each in function.attribute_proto} | {**node.attributes}
        if any(each.type == AttributeProto.GRAPH for each in arguments.values()):
            raise Mixes("passes a graph to a function")
        scope: Scope = {function.input[position]: each for position, each in node.operands.items()}
        versions = [each.version for each in function.opset_import if not each.domain]
        inside = replace(self, arguments=arguments, opset=min([self.opset, *versions]))
        inside.nodes(function.node, scope)
        return [scope.get(name, _UNREADABLE) for name in function.output]

    def _if(self, node: Node, scope: Scope) -> list[Known]:
        _check_shared(node[0], "takes its condition from the rows")
        names = ["then_branch", "else_branch"]
        if node[0].items is not None and (condition := node[0].items.item()) is not None:
            return self._subgraph(node.get(names[not condition]), [], scope)
        results: list[Known] = []
        for first, second in zip(
            *(self._subgraph(node.get(name), [], scope) for name in names), strict=True
        ):
            if isinstance(first, Obstacle) or isinstance(second, Obstacle):
                results.append(first if isinstance(first, Obstacle) else second)
                continue
            try:
                results.append(either(first, second))
            except Mixes as problem:
                results.append(Obstacle(f"{node} {problem}"))
        return results

    def _loop(self, node: Node, scope: Scope) -> Sequence[Known] | Obstacle:
        if 0 in node.operands:
            _check_shared(node[0], "takes its number of turns from the rows")
        if 1 in node.operands:
            _check_shared(node[1], "takes its condition from the rows")
        turn, condition = (
            Value([1] * len(each.type.tensor_type.shape.dim)) for each in node.get("body").input[:2]
        )
        state = [node[position] for position in range(2, len(node.proto.input))]
        results = self._repeat(node, scope, [turn], [condition, *state], [])
        if isinstance(results, Obstacle):
            return results
        _check_shared(results[0], "takes its condition from the rows")
        return results[1:]

    def _scan(self, node: Node, scope: Scope) -> Sequence[Known] | Obstacle:
        if self.opset < 9 or any(node.get("scan_input_axes", ())):
            raise Mixes("scans along other axes than the first")
        if any(node.get("scan_output_axes", ())):
            raise Mixes("stacks its results along other axes than the first")
        operands, count = list(node.operands.values()), node.get("num_scan_inputs")
        slices = [replace(each.resized(0), fault=each.fault) for each in operands[-count:]]
        return self._repeat(node, scope, [], operands[:-count], slices)

    def _repeat(
        self, node: Node, scope: Scope, before: list[Value], first: list[Value], after: list[Value]
    ) -> list[Value] | Obstacle:
        """Forget more and more of the state, until what is left holds for every turn."""

        def facts(state: list[Value]) -> object:
            return [
                (each.fault is None, [*map(eq, each.shape, start.shape)])
                for each, start in zip(state, first, strict=True)
            ]

        state = [either(each, each) for each in first]
        while True:
            results = []
            for known in self._subgraph(node.get("body"), [*before, *state, *after], scope):
                if isinstance(known, Obstacle):
                    return known
                results.append(known)
            assumed, state = state, list(map(either, state, results))
            if facts(state) == facts(assumed):
                stacked = results[len(state) :]
                return state + [
                    Value([unknown(), *each.shape], each.outer, fault=each.fault)
                    for each in stacked
                ]


def _check_shared(value: Value, problem: str) -> None:
    if value.axis is not None:
        raise Mixes(problem)
    if value.fault:
        raise Mixes(problem.replace("the rows", "the number of rows"))


def _constant(node: Node) -> Value:
    [name] = node.attributes
    if name == "value":
        return constant(node.get(name))
    value = node.get(name)
    array = np.array(list(value) if name.endswith("s") else value)
    return Value(array.shape, items=as_items(array.astype("f") if "float" in name else array))
