"""A way round `If`, which leaves an output unwritten if its branch gives one value twice."""

import re

from ort_cffi import onnx_schema as schema
from ort_cffi.loading.source import Source
from ort_cffi.protobuf import Message, field, repeated

_IF = re.compile(re.escape(field(schema.Node.OPERATOR, "If")))
# Past this size, a node is quicker to parse than to search.
_LARGE = 4096


def with_distinct_branch_outputs(source: Source) -> Source:
    functions = source.proto.blobs(schema.Model.FUNCTIONS)
    if any(mended := list(map(_mended_function, functions))):
        source = source.with_functions(_newest(mended, functions))
    if not any(map(_mended_node, source.graph.blobs(schema.Graph.NODES))):
        return source
    return source.edited({schema.Graph.NODES: lambda node: _mended_node(node.data) or node.data})


def _mended_function(data: memoryview) -> bytes | None:
    function, number = Message(data), schema.Function.NODES
    nodes = function.blobs(number)
    mended = list(map(_mended_node, nodes))
    return (
        function.without(number) + repeated(number, _newest(mended, nodes)) if any(mended) else None
    )


def _mended_node(data: memoryview) -> bytes | None:
    """None if it needs no change."""
    if len(data) < _LARGE and not _IF.search(data):
        return None
    node = Message(data)
    attributes = list(node.messages(schema.Node.ATTRIBUTES))
    is_if = node.text(schema.Node.OPERATOR) == "If"
    graphs = [_mended_graph(each.message(schema.Attribute.GRAPH), is_if) for each in attributes]
    if not any(graphs):
        return None
    mended = [
        each.without(schema.Attribute.GRAPH) + field(schema.Attribute.GRAPH, graph)
        if graph
        else each.data
        for each, graph in zip(attributes, graphs, strict=True)
    ]
    return node.without(schema.Node.ATTRIBUTES) + repeated(schema.Node.ATTRIBUTES, mended)


def _mended_graph(graph: Message, is_branch: bool) -> bytes | None:
    old_nodes = graph.blobs(schema.Graph.NODES)
    mended = list(map(_mended_node, old_nodes))
    nodes = _newest(mended, old_nodes)
    outputs: list[bytes | memoryview] = []
    seen: set[str] = set()
    for output in graph.messages(schema.Graph.OUTPUTS):
        name = output.text(schema.ValueInfo.NAME)
        if is_branch and name in seen:
            twin = f"{name} (again as output {len(outputs)})"
            ends = field(schema.Node.INPUTS, name) + field(schema.Node.OUTPUTS, twin)
            nodes.append(ends + field(schema.Node.OPERATOR, "Identity"))
            outputs.append(
                output.without(schema.ValueInfo.NAME) + field(schema.ValueInfo.NAME, twin)
            )
        else:
            outputs.append(output.data)
        seen.add(name)
    if not any(mended) and len(nodes) == len(old_nodes):
        return None
    rest = graph.without(schema.Graph.NODES, schema.Graph.OUTPUTS)
    return rest + repeated(schema.Graph.NODES, nodes) + repeated(schema.Graph.OUTPUTS, outputs)


def _newest(mended: list[bytes | None], originals: list[memoryview]) -> list[bytes | memoryview]:
    return [new or old for new, old in zip(mended, originals, strict=True)]
