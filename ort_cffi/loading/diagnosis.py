"""Why a model did not load, in words that the runtime does not have."""

from ort_cffi.errors import ModelError
from ort_cffi.native import quirks, runtime
from ort_cffi.onnx_format.model_file import ModelFile
from ort_cffi.onnx_format.other_formats import DAMAGED, why_not_a_model
from ort_cffi.onnx_format.wire import WireError


def explain(source: ModelFile, error: ModelError) -> ModelError:
    """A better error than the runtime's."""
    try:
        cause = why_not_a_model(source) or _too_new(error.detail)
    except WireError:
        cause = DAMAGED
    if not cause and quirks.blames_unknown_operator(error.detail):
        cause = f"{error}. Supply the operator, or its library, with operators=[...]."
    return source.error(cause or str(error), error)


def _too_new(detail: str) -> str | None:
    if versions := quirks.unsupported_ir_version(detail):
        what, remedy = "IR version", f"save the model with ir_version={versions[1]}"
    elif versions := quirks.unsupported_opset(detail):
        what, remedy = "opset", f"export the model with opset {versions[1]} or lower"
    else:
        return None
    return (
        f"it has {what} {versions[0]}, and ONNX Runtime {runtime().version} supports up to "
        f"{versions[1]}. Upgrade onnxruntime, or {remedy}."
    )
