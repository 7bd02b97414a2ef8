"""What a decoder's graph says about its attention."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.model import walk
from ort_cffi.model.names import text
from ort_cffi.model.proto import GraphProto, ModelProto, NodeProto

_GROUP_QUERY = "com.microsoft", "GroupQueryAttention"
# Exporters' names for a table with a row for each position that the model knows.
_POSITION_TABLE = re.compile(rb"cos_cache|\bwpe\b|embed_positions")


class Attention(NamedTuple):
    # The last dimension of each cache, by input name, where the graph shows it.
    head_sizes: Mapping[str, int] = {}
    # The inputs of which only the sums and the shape are read. GroupQueryAttention takes its mask
    # so, and keeps each row's tokens together at the start of the cache, with no padding between.
    counted: frozenset[str] = frozenset()
    most_positions: int | None = None
    # Whether a row may come out otherwise once it is padded to the length of another.
    minds_padding: bool = True
    # Whether a token may come out otherwise if more are fed with it.
    minds_length: bool = False


_known: WeakKeyDictionary[LoadedModel, Attention] = WeakKeyDictionary()


def attention_of(model: LoadedModel) -> Attention:
    if model not in _known:
        _known[model] = Attention() if model.outline is None else read_attention(model.outline)
    return _known[model]


def read_attention(outline: ModelProto) -> Attention:
    graph, nodes = outline.graph, list(walk.nodes(outline))
    attending = [node for node in nodes if walk.operator_of(node) == _GROUP_QUERY]
    counted = _counted_inputs(graph, nodes) if attending else frozenset()
    tables = [
        tensor.dims[0]
        for tensor in walk.tensors(outline)
        if len(tensor.dims) == 2 and _POSITION_TABLE.search(tensor.name)
    ]
    # Some models choose their rotary table by the width of the mask.
    chooses = any(node.op_type == "If" for node in nodes)
    minds_padding = chooses or (bool(attending) and not counted)
    sizes, most = _head_sizes(graph, attending), max(tables, default=None)
    return Attention(sizes, counted, most, minds_padding, chooses and bool(attending))


def _counted_inputs(graph: GraphProto, nodes: list[NodeProto]) -> frozenset[str]:
    # The input that each value is, or is a cast of.
    sources = {value.name: value.name for value in graph.input}
    summed, read = set(), set()
    for node in nodes:
        for source in [sources[name] for name in node.input if name in sources]:
            if node.op_type in ("Cast", "Identity"):
                sources[node.output[0]] = source
            elif node.op_type == "ReduceSum":
                summed.add(source)
            elif node.op_type != "Shape":
                read.add(source)
    return frozenset(map(text, summed - read))


def _head_sizes(graph: GraphProto, attending: list[NodeProto]) -> dict[str, int]:
    widths = {
        value.name: value.type.tensor_type.shape.dim[-1].dim_value
        for value in (graph.value_info if attending else ())
        if value.type.tensor_type.shape.dim
    }
    sizes: dict[str, int] = {}
    for node in attending:
        if width := widths.get(node.output[0]):
            heads = walk.attributes_of(node)["num_heads"].i
            sizes |= dict.fromkeys(map(text, node.input[3:5]), width // heads)
    return sizes
