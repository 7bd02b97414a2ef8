"""Walking a model's graph, its subgraphs and its functions.

What these give are the model's own messages, so changing one edits the model.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from ort_cffi.errors import ModelError
from ort_cffi.model.names import ONNX_DOMAIN, text
from ort_cffi.model.proto import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
)

# Anything that has nodes of its own, and anything that a walk can start from.
type Body = GraphProto | FunctionProto
type Root = ModelProto | Body | NodeProto
# A function's domain, name and overload.
type FunctionKey = tuple[str, str, str]


def bodies(root: Root) -> Iterator[Body]:
    """Each graph and function in `root`, however deep, and before those that it holds."""
    inner: Sequence[Root]
    if isinstance(root, ModelProto):
        inner = [root.graph, *root.functions]
    elif isinstance(root, NodeProto):
        inner = subgraphs(root)
    else:
        yield root
        inner = [graph for owner in attribute_holders(root) for graph in subgraphs(owner)]
    for each in inner:
        yield from bodies(each)


def subgraphs(owner: NodeProto | FunctionProto) -> list[GraphProto]:
    """The graphs in a node's attributes, or in the default attributes of a function."""
    found = []
    for attribute in _attributes(owner):
        if attribute.HasField("g"):
            found.append(attribute.g)
        found += attribute.graphs
    return found


def attribute_holders(body: Body) -> list[NodeProto | FunctionProto]:
    """Whatever has attributes in a body: its nodes, and a function itself."""
    return [body, *body.node] if isinstance(body, FunctionProto) else [*body.node]


def nodes(root: Root) -> Iterator[NodeProto]:
    """Each node inside `root`. A function's nodes come once, however often it is called."""
    for body in bodies(root):
        yield from body.node


def tensors(root: Root, *, with_indices: bool = True) -> Iterator[TensorProto]:
    """Each initializer and constant inside `root`. A sparse one gives its values and indices."""
    for body in bodies(root):
        sparse: list[SparseTensorProto] = []
        if isinstance(body, GraphProto):
            yield from body.initializer
            sparse += body.sparse_initializer
        for attribute in (each for owner in attribute_holders(body) for each in _attributes(owner)):
            if attribute.HasField("t"):
                yield attribute.t
            if attribute.HasField("sparse_tensor"):
                sparse.append(attribute.sparse_tensor)
            yield from attribute.tensors
        for each in sparse:
            yield from (each.values, each.indices) if with_indices else (each.values,)


def operator_of(node: NodeProto) -> tuple[str, str]:
    """A node's domain and type. ONNX's own domain is "", however the model spells it."""
    return _domain(node), text(node.op_type)


def attributes_of(owner: NodeProto | FunctionProto) -> dict[str, AttributeProto]:
    """A node's attributes, or a function's defaults, by name."""
    return {attribute.name: attribute for attribute in _attributes(owner)}


def functions_of(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    return {(_domain(each), each.name, each.overload): each for each in model.functions}


def call_of(node: NodeProto) -> FunctionKey:
    """The key in `functions_of` of the function that a node calls, if it calls one."""
    return _domain(node), node.op_type, node.overload


def given_names(graph: GraphProto) -> list[bytes]:
    """A graph's inputs and initializers."""
    names = [value.name for value in graph.input] + [tensor.name for tensor in graph.initializer]
    return names + [sparse.values.name for sparse in graph.sparse_initializer]


def computed_names(body: Body) -> list[bytes]:
    """The outputs of a body's own nodes. An optional output that is left out has no name."""
    return [name for node in body.node for name in node.output if name]


def read_names(node: NodeProto) -> list[bytes]:
    """The values that a node reads: its inputs, and those that its subgraphs take from outside."""
    return [*filter(None, node.input), *captured_names(node)]


def captured_names(node: NodeProto) -> list[bytes]:
    """The values from outside that a node's subgraphs read, besides the node's own inputs."""
    captured = []
    for graph in subgraphs(node):
        own = {b"", *given_names(graph), *computed_names(graph)}
        used = [name for inner in graph.node for name in read_names(inner)]
        used += [value.name for value in graph.output]
        captured += [name for name in used if name not in own]
    return list(dict.fromkeys(captured))


def used_names(graph: GraphProto) -> set[bytes]:
    """The values that a graph's nodes read, or that it gives."""
    read = {name for node in graph.node for name in read_names(node)}
    return read | {value.name for value in graph.output}


def in_order[Node, Name](
    nodes: Sequence[Node],
    reads: Callable[[Node], Iterable[Name]],
    gives: Callable[[Node], Iterable[Name]],
) -> list[Node]:
    """Each node after those that it reads from. A file's order is kept where it is valid."""
    producers = {name: at for at, node in enumerate(nodes) for name in gives(node) if name}
    ordered: dict[int, Node] = {}
    visited: set[int] = set()
    pending = list(reversed(range(len(nodes))))
    while pending:
        at = pending.pop()
        sources = (producers[name] for name in reads(nodes[at]) if name in producers)
        if not (missing := [source for source in sources if source not in ordered]):
            ordered[at] = nodes[at]
        elif at in visited:
            raise ModelError("The model's nodes form a cycle.")
        else:
            visited.add(at)
            pending += [at, *reversed(missing)]
    return list(ordered.values())


def _attributes(owner: NodeProto | FunctionProto) -> Sequence[AttributeProto]:
    return owner.attribute if isinstance(owner, NodeProto) else owner.attribute_proto


def _domain(owner: NodeProto | FunctionProto) -> str:
    return "" if owner.domain == ONNX_DOMAIN else text(owner.domain)
