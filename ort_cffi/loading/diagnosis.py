"""Why a model did not load, in words that the runtime does not have."""

import os
import re
from collections.abc import Collection

from ort_cffi.errors import ModelError, listing
from ort_cffi.native import runtime
from ort_cffi.onnx_format import fields
from ort_cffi.onnx_format.model_file import ModelFile
from ort_cffi.onnx_format.wire import Message, Truncated, WireError

_EXPORT = "Export the model to ONNX first."
_CUT = "it is cut short. Download or copy it again."
_DAMAGED = "it is not an ONNX model, or it is damaged."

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


def explain(source: ModelFile, error: ModelError, supplied: Collection[str] | None) -> ModelError:
    """A better error. `supplied` names the external data given in memory; None if none is read."""
    try:
        cause = _not_a_model(source) or _too_new(error.detail) or _lacks_data(source, supplied)
    except (WireError, RecursionError):
        cause = _DAMAGED
    if not cause and "not a registered function/op" in error.detail:
        cause = f"{error}. Supply the operator, or its library, with operators=[...]."
    return source.error(cause or str(error), error)


def _not_a_model(source: ModelFile) -> str | None:
    if source.is_ort_format or (fields.Model.GRAPH in source.proto and source.opsets):
        return None
    head = bytes(source.contents[:1024])
    for signature, cause in _SIGNATURES.items():
        if re.match(signature, head):
            return cause
    begins_like_a_model = head[0] == fields.Model.IR_VERSION << 3
    try:
        model = Message(source.contents)
    except Truncated:
        return _CUT if begins_like_a_model else _DAMAGED
    if fields.Model.GRAPH in model:
        return "it names no operator set, so it is probably cut short."
    return _CUT if begins_like_a_model else _DAMAGED


def _too_new(detail: str) -> str | None:
    if found := re.search(r"IR version: (\d+), max supported IR version: (\d+)", detail):
        what, remedy = "IR version", f"save the model with ir_version={found[2]}"
    elif found := re.search(r"(?s)Opset (\d+) is under development.*? is till opset (\d+)", detail):
        what, remedy = "opset", f"export the model with opset {found[2]} or lower"
    else:
        return None
    return (
        f"it has {what} {found[1]}, and ONNX Runtime {runtime().version} supports up to "
        f"{found[2]}. Upgrade onnxruntime, or {remedy}."
    )


def _lacks_data(source: ModelFile, supplied: Collection[str] | None) -> str | None:
    if supplied is None:
        return None
    needed = [name for name in source.external_files if name not in supplied]
    if needed and source.folder is None:
        return f"it keeps weights in {listing(needed)}. Name their folder with data_dir=."
    missing = [
        name for name in needed if not os.path.exists(os.path.join(source.folder or "", name))
    ]
    if missing:
        return (
            f"its external data {listing(missing)} is not in {source.folder!r}. "
            "Put it there, or name its folder with data_dir=."
        )
    return None
