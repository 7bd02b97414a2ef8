"""Ways round `If` and `Loop`, which mishandle some outputs of their subgraphs unless they are copies."""

import re
from collections.abc import Callable

from ort_cffi.errors import ModelError
from ort_cffi.native.environment import runtime_is_at_least
from ort_cffi.onnx_format import fields
from ort_cffi.onnx_format.model_file import ModelFile
from ort_cffi.onnx_format.wire import Message, field, repeated
from ort_cffi.types.dtypes import BOOL, STRING, element

# Given a value's name and another, gives the nodes that copy the first to the second.
Copier = Callable[[str, str], list[bytes]]

_IF_OR_LOOP = re.compile(
    b"|".join(re.escape(field(fields.Node.OPERATOR, name)) for name in ("If", "Loop"))
)
# Past this size, a node is quicker to parse than to search.
_LARGE = 4096


def with_mended_subgraphs(source: ModelFile) -> ModelFile:
    functions = source.proto.blobs(fields.Model.FUNCTIONS)
    if any(mended := list(map(_mended_function, functions))):
        source = source.with_functions(_newest(mended, functions))
    if not any(map(_mended_node, source.graph.blobs(fields.Graph.NODES))):
        return source
    return source.edited({fields.Graph.NODES: lambda node: _mended_node(node.data) or node.data})


def _outputs_to_copy(node: Message, outputs: list[Message]) -> dict[int, Copier]:
    match node.text(fields.Node.OPERATOR):
        case "If":  # It leaves an output unwritten if the branch has already given that value.
            firsts: dict[str, int] = {}
            places = enumerate(map(_name, outputs))
            return {i: _identity for i, name in places if firsts.setdefault(name, i) != i}
        case "Loop":  # It moves the strings out of each scan output, though others may read them.
            first = max(1, len(node.blobs(fields.Node.INPUTS)) - 1)
            scanned = [i for i in range(first, len(outputs)) if _holds_strings(outputs[i])]
            if scanned and not runtime_is_at_least(28):
                raise ModelError(
                    "A Loop that collects strings crashes ONNX Runtime before 1.28. Upgrade onnxruntime."
                )
            return dict.fromkeys(scanned, _copy_of_strings)
    return {}


def _identity(name: str, twin: str) -> list[bytes]:
    return [fields.encode_node("Identity", [name], twin)]


def _copy_of_strings(name: str, twin: str) -> list[bytes]:
    """In a loop's body, Identity would share them."""
    true = (
        field(fields.Tensor.ELEMENT, element(BOOL).onnx_code),
        field(fields.Tensor.RAW_DATA, b"\1"),
    )
    value = fields.encode_attribute(
        "value", fields.Kind.TENSOR, field(fields.Attribute.TENSOR, *true)
    )
    return [
        fields.encode_node("Constant", [], f"{twin} true", value),
        fields.encode_node("Where", [f"{twin} true", name, name], twin),
    ]


def _mended_function(data: memoryview) -> bytes | None:
    function, number = Message(data), fields.Function.NODES
    nodes = function.blobs(number)
    if not any(mended := list(map(_mended_node, nodes))):
        return None
    return function.without(number) + repeated(number, _newest(mended, nodes))


def _mended_node(data: memoryview) -> bytes | None:
    """None if it needs no change."""
    if len(data) < _LARGE and not _IF_OR_LOOP.search(data):
        return None
    node = Message(data)
    attributes = list(node.messages(fields.Node.ATTRIBUTES))
    graphs = [_mended_graph(each.message(fields.Attribute.GRAPH), node) for each in attributes]
    if not any(graphs):
        return None
    mended = [
        each.without(fields.Attribute.GRAPH) + field(fields.Attribute.GRAPH, graph)
        if graph
        else each.data
        for each, graph in zip(attributes, graphs, strict=True)
    ]
    return node.without(fields.Node.ATTRIBUTES) + repeated(fields.Node.ATTRIBUTES, mended)


def _mended_graph(graph: Message, owner: Message) -> bytes | None:
    old_nodes, old_outputs = (
        graph.blobs(fields.Graph.NODES),
        list(graph.messages(fields.Graph.OUTPUTS)),
    )
    mended, copiers = list(map(_mended_node, old_nodes)), _outputs_to_copy(owner, old_outputs)
    if not (any(mended) or copiers):
        return None
    nodes = _newest(mended, old_nodes)
    outputs: list[bytes | memoryview] = [output.data for output in old_outputs]
    for index, copy in copiers.items():
        name, number = _name(old_outputs[index]), fields.ValueInfo.NAME
        twin = f"{name} (copied as output {index})"
        nodes += copy(name, twin)
        outputs[index] = old_outputs[index].without(number) + field(number, twin)
    rest = graph.without(fields.Graph.NODES, fields.Graph.OUTPUTS)
    return rest + repeated(fields.Graph.NODES, nodes) + repeated(fields.Graph.OUTPUTS, outputs)


def _name(value: Message) -> str:
    return value.text(fields.ValueInfo.NAME)


def _holds_strings(value: Message) -> bool:
    tensor = value.message(fields.ValueInfo.TYPE).message(fields.Type.TENSOR)
    return tensor.integer(fields.Type.ELEMENT) == element(STRING).onnx_code


def _newest(mended: list[bytes | None], originals: list[memoryview]) -> list[bytes | memoryview]:
    return [new or old for new, old in zip(mended, originals, strict=True)]
