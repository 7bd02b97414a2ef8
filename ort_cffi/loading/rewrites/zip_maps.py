"""Replacing ZipMap with Identity, so that `ZipMap` can make the dicts from the scores."""

import numpy as np

from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.onnx_format import fields
from ort_cffi.onnx_format.declarations import encode_value
from ort_cffi.onnx_format.model_file import ONNX_DOMAIN
from ort_cffi.onnx_format.wire import Blob, Message, field

# For a model that imports only ai.onnx.ml, and so has no Identity.
_OPSETS = {"": 13}


def remove_zip_maps(draft: Draft) -> None:
    if not draft.zip_maps:
        return

    def replace_node(node: Message) -> Blob:
        if node.text(fields.Node.OUTPUTS) not in draft.zip_maps:
            return node.data
        kept = node.without(fields.Node.OPERATOR, fields.Node.DOMAIN, fields.Node.ATTRIBUTES)
        return kept + field(fields.Node.OPERATOR, "Identity")

    def replace_value(value: Message) -> Blob:
        name = value.text(fields.ValueInfo.NAME)
        return encode_value(name, np.dtype(np.float32)) if name in draft.zip_maps else value.data

    graph = fields.Graph
    edits = {graph.NODES: replace_node, graph.OUTPUTS: replace_value, graph.VALUES: replace_value}
    more = b"" if ONNX_DOMAIN in draft.source.opsets else fields.encode_opsets(_OPSETS)
    draft.source = draft.source.edited(edits, more)
