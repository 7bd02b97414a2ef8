"""Finding a model's ZipMap nodes, and replacing them with Identity."""

import re
from collections.abc import Collection

import numpy as np

from ort_cffi.model import fields
from ort_cffi.model.declarations import encode_value
from ort_cffi.model.model_file import ONNX_DOMAIN, ModelFile
from ort_cffi.model.wire import Blob, Message, field

type Label = str | int

_ML_DOMAIN = "ai.onnx.ml"
# For a model that imports only ai.onnx.ml, and so has no Identity.
_OPSETS = {"": 13}


def without_zip_maps(source: ModelFile, outputs: Collection[str]) -> ModelFile:
    """The model, with these outputs holding the tensors of scores."""

    def replace_node(node: Message) -> Blob:
        if node.text(fields.Node.OUTPUTS) not in outputs:
            return node.data
        kept = node.without(fields.Node.OPERATOR, fields.Node.DOMAIN, fields.Node.ATTRIBUTES)
        return kept + field(fields.Node.OPERATOR, "Identity")

    def replace_value(value: Message) -> Blob:
        name = value.text(fields.ValueInfo.NAME)
        return encode_value(name, np.dtype(np.float32)) if name in outputs else value.data

    graph = fields.Graph
    edits = {graph.NODES: replace_node, graph.OUTPUTS: replace_value, graph.VALUES: replace_value}
    more = b"" if ONNX_DOMAIN in source.opsets else fields.encode_opsets(_OPSETS)
    return source.edited(edits, more)


def find_zip_maps(source: ModelFile) -> dict[str, list[Label]]:
    """The labels of each ZipMap that makes an output which nothing else reads, by that output."""
    if _ML_DOMAIN not in source.opsets:
        return {}
    nodes = list(source.graph.messages(fields.Graph.NODES))
    found = {}
    for node in filter(_is_zip_map, nodes):
        output, labels = node.text(fields.Node.OUTPUTS), _labels(node)
        mention = re.compile(re.escape(field(fields.Node.INPUTS, output)))  # In subgraphs too.
        is_read = any(mention.search(other.data) for other in nodes if other is not node)
        if output in source.output_names and not is_read and 0 < len(set(labels)) == len(labels):
            found[output] = labels
    return found


def _is_zip_map(node: Message) -> bool:
    return (
        node.text(fields.Node.OPERATOR) == "ZipMap" and node.text(fields.Node.DOMAIN) == _ML_DOMAIN
    )


def _labels(node: Message) -> list[Label]:
    """Empty unless there is just one list of them, as the runtime demands."""
    attributes = list(node.messages(fields.Node.ATTRIBUTES))
    if len(attributes) != 1:
        return []
    labels = attributes[0]
    return [*labels.texts(fields.Attribute.TEXTS)] or [*labels.integers(fields.Attribute.INTEGERS)]
