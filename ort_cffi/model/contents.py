"""The nodes and weights of a model, for `inspect_model`."""

from collections import Counter
from collections.abc import Iterable
from math import prod

import numpy as np

from ort_cffi.model import walk
from ort_cffi.model.declarations import weight_types
from ort_cffi.model.model_file import ModelFile
from ort_cffi.model.names import text
from ort_cffi.model.ort_format import read_ort_outline
from ort_cffi.model.proto import ModelProto, NodeProto, TensorProto
from ort_cffi.types.dtypes import from_onnx_code, packed_bytes
from ort_cffi.types.metadata import Contents, Node
from ort_cffi.types.value_types import ValueInfo

# The codes of the two 6-bit floats, which models can hold, but which have no dtype in the runtime.
_FLOAT6 = 27, 28
# The operators that read several weights from each uint8: the inputs that hold them, and the
# attribute that says how many bits each has, which is 4 by default.
_PACKED_INPUTS = {
    ("com.microsoft", "MatMulNBits"): ((1, 3), "bits"),
    ("com.microsoft", "MatMulBnb4"): ((1,), "bits"),
    ("com.microsoft", "GatherBlockQuantized"): ((0, 3), "bits"),
    ("com.microsoft", "QMoE"): ((2, 5, 8), "expert_weight_bits"),
}


def read_contents(source: ModelFile) -> Contents:
    model = read_ort_outline(source.contents()) if source.is_ort_format else source.outline
    reader = _Reader(model)
    nodes = tuple(map(reader.read, model.graph.node))
    bodies: list[walk.Body] = [model.graph, *(reader.functions[key] for key in reader.called)]
    every_node = [node for body in bodies for node in walk.nodes(body)]
    tensors = [tensor for body in bodies for tensor in walk.tensors(body, with_indices=False)]
    readers = _readers_of_packed_weights(every_node)
    return Contents(
        nodes=nodes,
        weights=tuple(ValueInfo(*each) for each in weight_types(model.graph).items()),
        parameters=sum(_parameters(tensor, readers.get(tensor.name)) for tensor in tensors),
        weight_bytes=sum(map(_bytes, tensors)),
        operators=dict(Counter(text(node.op_type) for node in every_node).most_common()),
        is_ort_format=source.is_ort_format,
    )


def read_nodes(model: ModelProto) -> tuple[Node, ...]:
    """The main graph's nodes alone, which is quicker than counting everything as well."""
    return tuple(map(_Reader(model).read, model.graph.node))


class _Reader:
    """Describes nodes. Each of the model's own functions is read on its first call only."""

    def __init__(self, model: ModelProto) -> None:
        self.functions = walk.functions_of(model)
        self.called: dict[walk.FunctionKey, set[str]] = {}  # The operators in each, however deep.

    def read(self, node: NodeProto) -> Node:
        inner, captured = self._operators_called_by(node), []
        if walk.subgraphs(node):
            inner, captured = inner | self._operators_in(node), walk.captured_names(node)
        return Node(
            name=text(node.name),
            operator=text(node.op_type),
            inputs=tuple(map(text, node.input)),
            outputs=tuple(map(text, node.output)),
            domain=walk.operator_of(node)[0],
            captured=tuple(map(text, captured)),
            inner_operators=tuple(sorted(inner)),
        )

    def _operators_in(self, root: walk.Root) -> set[str]:
        found: set[str] = set()
        for node in walk.nodes(root):
            found |= {text(node.op_type), *self._operators_called_by(node)}
        return found

    def _operators_called_by(self, node: NodeProto) -> set[str]:
        key = walk.call_of(node)
        if key in self.functions and key not in self.called:
            self.called[key] = set()  # In a damaged model, the function may call itself.
            self.called[key] = self._operators_in(self.functions[key])
        return self.called.get(key, set())


def _readers_of_packed_weights(nodes: Iterable[NodeProto]) -> dict[bytes, NodeProto]:
    return {
        name: node
        for node in nodes
        if walk.operator_of(node) in _PACKED_INPUTS
        for index, name in enumerate(node.input)
        if name and index in _PACKED_INPUTS[walk.operator_of(node)][0]
    }


def _parameters(tensor: TensorProto, reader: NodeProto | None) -> int:
    count = prod(tensor.dims)
    if reader is None or from_onnx_code(tensor.data_type) != np.uint8:
        return count
    settings = {attribute.name: attribute.i for attribute in reader.attribute}
    count = count * 8 // (settings.get(_PACKED_INPUTS[walk.operator_of(reader)][1]) or 4)
    # A matrix of K by N is padded to whole blocks.
    return min(count, settings.get("K", 0) * settings.get("N", 0) or count)


def _bytes(tensor: TensorProto) -> int:
    count = prod(tensor.dims)
    if tensor.data_type in _FLOAT6:
        return (6 * count + 7) // 8
    return packed_bytes(from_onnx_code(tensor.data_type), count)
