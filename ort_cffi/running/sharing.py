"""The inputs and outputs that may be one buffer, because an operator is made to update it."""

from collections import Counter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.model import walk
from ort_cffi.model.names import text
from ort_cffi.model.proto import GraphProto, NodeProto

# For each such operator, the position of each past among its inputs, and of its present among its
# outputs.
_UPDATES_IN_PLACE = {
    ("com.microsoft", "GroupQueryAttention"): [(3, 1), (4, 2)],
    ("", "TensorScatter"): [(0, 0)],
}


class SharedCache(NamedTuple):
    past: str
    node: NodeProto
    # Any other node that reads the present sees the whole buffer, filled or not.
    is_read_again: bool


_by_model: WeakKeyDictionary[LoadedModel, dict[str, SharedCache]] = WeakKeyDictionary()


def shared_caches(model: LoadedModel) -> dict[str, SharedCache]:
    """By output. Nothing but its node reads the past, so nothing can see it being overwritten."""
    if model not in _by_model:
        # A custom operator can take any name.
        outline = None if model.operators else model.outline
        found = _find(outline.graph) if outline else {}
        _by_model[model] = {
            present: cache
            for present, cache in found.items()
            if present in model.output_types
            and cache.past in model.input_types
            and cache.past not in model.output_types
        }
    return _by_model[model]


def _find(graph: GraphProto) -> dict[str, SharedCache]:
    readers = Counter(name for node in graph.node for name in walk.read_names(node))
    found = {}
    for node in graph.node:
        for taken, given in _UPDATES_IN_PLACE.get(walk.operator_of(node), ()):
            if taken < len(node.input) and given < len(node.output):
                past, present = node.input[taken], node.output[given]
                if readers[past] == 1:
                    found[text(present)] = SharedCache(text(past), node, present in readers)
    return found
