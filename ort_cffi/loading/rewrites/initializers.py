"""Making room in a model for the arrays that replace its initializers."""

from ort_cffi.loading import weights
from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.model.building import make_value
from ort_cffi.model.names import text
from ort_cffi.model.tensor_data import REPLACED, make_tensor


def replace_initializers(draft: Draft) -> None:
    """Write the small replacements into the model, and mark the large ones as external.

    The runtime's plain override comes too late: constant folding has used the model's own values.
    """
    arrays = draft.options.replaced_weights
    if draft.options.weights:
        draft.options.weights.check_fits(draft.source)
    model = draft.source.copy_outline()
    graph = model.graph
    # The runtime makes a sparse initializer dense as it loads, so a dense one can take its place.
    for index, sparse in reversed(list(enumerate(graph.sparse_initializer))):
        if text(sparse.values.name) in arrays:
            graph.initializer.add(name=sparse.values.name)
            del graph.sparse_initializer[index]
    for tensor in graph.initializer:
        if (name := text(tensor.name)) in arrays:
            location = REPLACED if weights.is_large(arrays[name]) else None
            tensor.CopyFrom(make_tensor(name, arrays[name], location))
    draft.source = draft.source.with_outline(model)


def pin_lent_weights(draft: Draft) -> None:
    """Make each shared weight an output, since no optimiser alters one of those.

    An optimiser may otherwise change an initializer and keep its name, and the shared weight would
    then take the changed one's place.
    """
    model = draft.source.copy_outline()
    model.graph.output.extend(map(make_value, sorted(draft.hidden)))
    draft.source = draft.source.with_outline(model)
