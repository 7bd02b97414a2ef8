"""Computing a decoder's logits for the last position alone, for `last_position=`.

The trail of the logits is followed back to the product with the vocabulary's matrix, and the input
of that is sliced. Each operator on the trail must be known to work position by position.
"""

from collections import ChainMap, Counter

import numpy as np

from ort_cffi.errors import listing
from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.model import walk
from ort_cffi.model.building import make_node
from ort_cffi.model.names import ONNX_DOMAIN, text
from ort_cffi.model.proto import GraphProto, NodeProto
from ort_cffi.model.tensor_data import make_tensor
from ort_cffi.types.dtypes import Shape

_LOGITS = b"logits"
_POSITIONS = 1  # Their axis, in [batch, positions, vocabulary].
_UNARY = {("", name) for name in ("Cast", "Identity", "Neg", "Sigmoid", "Tanh")}
_ARITHMETIC = {("", name) for name in ("Add", "Div", "Mul", "Sub")}
_QUANTIZERS = {("", "DequantizeLinear"), ("", "QuantizeLinear")}
_OPSET_WITH_SLICE_INPUTS = 10


class _CannotSlice(Exception):
    """Its text is the reason."""


def keep_last_position(draft: Draft) -> None:
    model = draft.model_to_edit("last_position=")
    graph = model.graph
    try:
        outputs = {value.name: value.type.tensor_type.shape.dim for value in graph.output}
        if len(outputs.get(_LOGITS, ())) != 3:
            raise _CannotSlice(
                "needs an output 'logits' of shape [batch, positions, vocabulary], and there is "
                f"none. The outputs are: {listing([*map(text, outputs)])}"
            )
        _Scope(graph, draft.source.opsets.get(ONNX_DOMAIN, 0), ChainMap()).slice(_LOGITS)
    except _CannotSlice as reason:
        raise draft.source.error(f"last_position= {reason}.") from None
    draft.source = draft.source.with_outline(model)


class _Scope:
    """A graph, and what is known of the values that it can see."""

    def __init__(self, graph: GraphProto, opset: int, outer: ChainMap[bytes, Shape]) -> None:
        self._graph, self._opset = graph, opset
        self._producers = {name: node for node in graph.node for name in node.output}
        self._readers = Counter(value.name for value in graph.output)
        # Of the weights, and of the other values whose shapes are the same in every run.
        self._shapes = outer.new_child({each.name: tuple(each.dims) for each in graph.initializer})
        for node in graph.node:
            self._readers.update(walk.read_names(node))
            self._shapes.update(self._fixed_shapes(node))

    def slice(self, name: bytes) -> None:
        """Leave only the last position in a value, and in those before it on the trail."""
        node = self._producers.get(name)
        if node is None or self._readers[name] > 1:
            raise _CannotSlice(f"cannot shorten {text(name)!r}, since more than the logits need it")
        for value in *self._graph.output, *self._graph.value_info:
            if value.name == name and len(dims := value.type.tensor_type.shape.dim) > _POSITIONS:
                dims[_POSITIONS].dim_value = 1

        if walk.operator_of(node) == ("", "If"):
            index = list(node.output).index(name)
            for branch in walk.subgraphs(node):
                for output in branch.output[index : index + 1]:
                    _Scope(branch, self._opset, self._shapes).slice(output.name)
        elif self._is_product(node):
            self._slice_input(node)
        elif (operand := self._operand(node)) is not None:
            self.slice(operand)
        else:
            raise _CannotSlice(
                f"finds no product with a matrix of weights behind the logits. The {node.op_type} "
                f"node that gives {text(name)!r} is not known to work position by position"
            )

    def _is_product(self, node: NodeProto) -> bool:
        """Whether a node multiplies each position of its first input by one matrix."""
        ranks = [len(self._shapes[name]) if name in self._shapes else None for name in node.input]
        match walk.operator_of(node), ranks[1:3]:
            case (("", "MatMul" | "MatMulInteger"), [2] | [2, 0]):
                return True
            case (("com.microsoft", "MatMulNBits"), [_, _]):
                return True
        return False

    def _operand(self, node: NodeProto) -> bytes | None:
        """The input that has the positions, if a node treats each alike and on its own."""
        operator = walk.operator_of(node)
        if operator not in _UNARY | _ARITHMETIC | _QUANTIZERS:
            return None
        # A scale or a bias is a number or one row, and a quantiser's row may lie along any axis.
        most_axes = 0 if operator in _QUANTIZERS else 2
        others = []
        for name in filter(None, node.input):
            shape = self._shapes.get(name)
            if shape is None or len(shape) > most_axes or shape[:-1] not in ((), (1,)):
                others.append(name)
        return others[0] if len(others) == 1 else None

    def _fixed_shapes(self, node: NodeProto) -> dict[bytes, Shape]:
        operator, attributes = walk.operator_of(node), walk.attributes_of(node)
        shapes = [self._shapes.get(name) for name in node.input]
        results: list[Shape | None] = []
        if operator == ("", "Constant"):
            if "value" in attributes:
                results = [tuple(attributes["value"].t.dims)]
            elif attributes.keys() & {"value_float", "value_int"}:
                results = [()]
        elif operator == ("", "DynamicQuantizeLinear"):
            results = [None, (), ()]
        elif operator in _UNARY | _QUANTIZERS:
            results = shapes[:1]
        elif operator in _ARITHMETIC and () in shapes:
            results = [shape for shape in shapes if shape != ()] or [()]
        elif operator == ("", "Transpose") and shapes and shapes[0] and len(shapes[0]) == 2:
            is_unchanged = "perm" in attributes and attributes["perm"].ints == [0, 1]
            results = [shapes[0] if is_unchanged else shapes[0][::-1]]
        pairs = zip(node.output, results, strict=False)
        return {name: shape for name, shape in pairs if shape is not None}

    def _slice_input(self, product: NodeProto) -> None:
        whole = product.input[0]
        last = product.input[0] = whole + b" (last position)"
        bounds = {"starts": [-1], "ends": [2**63 - 1], "axes": [_POSITIONS]}
        if self._opset < _OPSET_WITH_SLICE_INPUTS:
            nodes = [make_node("Slice", [whole], [last], **bounds)]
        else:
            nodes = [
                make_node("Constant", [], [f"{text(last)} {key}"], value=make_tensor("", array))
                for key, array in zip(bounds, np.array([*bounds.values()], np.int64), strict=True)
            ]
            nodes.append(make_node("Slice", [whole, *(each.output[0] for each in nodes)], [last]))
        index = list(self._graph.node).index(product)
        for node in reversed(nodes):
            self._graph.node.insert(index, node)
