"""Recognising the files that get mistaken for a model."""

import re

from ort_cffi.model.model_file import ModelFile
from ort_cffi.model.outline import FIRST_BYTE

_EXPORT = "Export the model to ONNX first."
_CUT = "it is cut short. Download or copy it again."

# What other files begin with.
_SIGNATURES = {
    rb"version https://git-lfs": "it is a Git LFS pointer, not the model. Run `git lfs pull`.",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)": (
        "it is an HTML or XML page, not the model. Download the raw file instead."
    ),
    rb"(?s)PK\x03\x04.*(data\.pkl|\.format_version)|\x80[\x02-\x05]": (
        f"it is a PyTorch checkpoint or another pickle. {_EXPORT}"
    ),
    rb"PK\x03\x04": f"it is a zip archive, such as a PyTorch or Keras checkpoint. {_EXPORT}",
    rb"\x1f\x8b": "it is compressed with gzip. Unpack it first.",
    rb'(?s).{4}\0{4}\{"': f"it is a safetensors file, which holds weights alone. {_EXPORT}",
    rb"(?s).{4}TFL3": f"it is a TensorFlow Lite model. {_EXPORT}",
    rb"GGUF": f"it is a GGUF model. {_EXPORT}",
    rb"\x89HDF": f"it is an HDF5 file, such as a Keras checkpoint. {_EXPORT}",
    rb'\s*\{\s*"': "it is JSON text, not a model.",
    rb"[^\0-\x1f]{1,500}\.(onnx|ort)\Z": "these bytes are a path. Give a path as str or Path.",
}


def why_not_a_model(source: ModelFile) -> str | None:
    """What this is instead, unless it has the form of a model."""
    has_graph = source.encoded_outline.has_graph()
    if source.is_ort_format or (has_graph and source.opsets):
        return None
    for signature, cause in _SIGNATURES.items():
        if re.match(signature, source.head):
            return cause
    if has_graph:
        return "it names no operator set, so it is probably cut short."
    begins_like_a_model = source.head[0] == FIRST_BYTE
    ends_early = source.is_truncated or len(source.encoded_outline.data) > 0
    return (
        _CUT if begins_like_a_model and ends_early else "it is not an ONNX model, or it is damaged."
    )
