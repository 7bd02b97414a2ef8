"""Choosing a model's outputs: fewer for `outputs=`, and more for `expose=`.

The runtime would run the whole graph for any one of them, so what is not needed has to go.
"""

from collections.abc import Collection, Iterable

from ort_cffi.errors import InputError, listing, unknown
from ort_cffi.loading.rewrites.draft import Draft, keep_only
from ort_cffi.model import walk
from ort_cffi.model.building import make_value
from ort_cffi.model.names import encoded, text
from ort_cffi.model.proto import GraphProto, ModelProto, NodeProto


def keep_outputs(draft: Draft) -> None:
    """Drop the nodes, weights, inputs and functions that they, and exposed values, do not need."""
    options, model = draft.options, draft.model_to_edit("outputs=")
    graph = model.graph
    declared = {text(value.name): value for value in graph.output}
    valid = {*declared, *map(text, walk.computed_names(graph))}
    for name in options.outputs:
        if name not in valid:
            raise InputError(unknown("output", name, declared))
    outputs = [declared.get(name) or make_value(name) for name in options.outputs]
    del graph.output[:]
    graph.output.extend(outputs)

    exposed = () if options.expose == "all" else options.expose
    needed = _prune(graph, map(encoded, exposed))
    keep_only(graph.input, lambda value: value.name in needed)
    _drop_idle_functions(model)
    draft.source = draft.source.with_outline(model)


def expose_values(draft: Draft) -> None:
    """Declare them by name alone, as the runtime infers their types."""
    source, wanted = draft.source, draft.options.expose
    model = draft.model_to_edit("expose=")
    # The C API cannot ask for a name that holds a NUL.
    names = [text(name) for name in walk.computed_names(model.graph) if b"\0" not in name]
    if wanted != "all":
        _check_names(model, wanted, {*names, *map(text, walk.given_names(model.graph))})
        names = list(wanted)
    model.graph.output.extend(make_value(name) for name in names if name not in source.output_names)
    draft.source = source.with_outline(model)


def _check_names(model: ModelProto, wanted: Collection[str], valid: Collection[str]) -> None:
    missing = [name for name in wanted if name not in valid]
    if not missing:
        return
    from difflib import get_close_matches

    name = missing[0]
    if any(encoded(name) in walk.computed_names(body) for body in walk.bodies(model)):
        cause = (
            "it is inside a subgraph or a function. Expose the output of the node that holds it."
        )
    elif nearest := get_close_matches(name, valid, n=3, cutoff=0.5):
        cause = f"there is no such value. The nearest names are: {listing(nearest)}."
    else:
        cause = "there is no such value. inspect_model(model).nodes lists them."
    others = f" Also not found: {listing(missing[1:], 5)}." if missing[1:] else ""
    raise InputError(f"Cannot expose {name!r}: {cause}{others}")


def _prune(graph: GraphProto, others: Iterable[bytes] = ()) -> set[bytes]:
    """Keep what a graph's outputs and these other values need, and give the names of that."""
    needed = {*others, *(value.name for value in graph.output)}
    for node in reversed(walk.in_order(graph.node, walk.read_names, lambda node: node.output)):
        if not needed.isdisjoint(node.output):
            if walk.operator_of(node) == ("", "If"):
                _prune_branches(node, needed)
            needed.update(walk.read_names(node))
    keep_only(graph.node, lambda node: not needed.isdisjoint(node.output))
    keep_only(graph.initializer, lambda tensor: tensor.name in needed)
    keep_only(graph.sparse_initializer, lambda sparse: sparse.values.name in needed)
    keep_only(graph.value_info, lambda value: value.name in needed)
    return needed


def _prune_branches(node: NodeProto, needed: set[bytes]) -> None:
    branches = walk.subgraphs(node)
    for index in reversed(range(len(node.output))):
        if node.output[index] not in needed:
            del node.output[index]
            for branch in branches:
                del branch.output[index : index + 1]
    for branch in branches:
        _prune(branch)


def _drop_idle_functions(model: ModelProto) -> None:
    idle = walk.functions_of(model)
    callers: list[walk.Body] = [model.graph]
    while callers:
        calls = map(walk.call_of, walk.nodes(callers.pop()))
        callers += [idle.pop(call) for call in calls if call in idle]
    unwanted = set(map(id, idle.values()))
    keep_only(model.functions, lambda function: id(function) not in unwanted)
