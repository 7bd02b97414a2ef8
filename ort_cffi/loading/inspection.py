"""Describing a model without making its kernels or reading its external weights."""

from contextlib import suppress

from ort_cffi.errors import ModelError, OrtError
from ort_cffi.loading import describe, native_options
from ort_cffi.loading.diagnosis import explain
from ort_cffi.loading.load import open_session
from ort_cffi.loading.options import Options
from ort_cffi.native import c, encode, fetch, lib, quirks
from ort_cffi.onnx_format.declarations import declared_info
from ort_cffi.onnx_format.model_file import ONNX_DOMAIN, ModelFile, ModelSource
from ort_cffi.types.metadata import FrozenDict, ModelInfo


def inspect_model(model: ModelSource) -> ModelInfo:
    """Describe a model, much faster than making a session.

    It makes no kernels and needs no external weights. If the runtime lacks one of the model's
    operators, the result is what the file declares.

    Args:
        model: A path, bytes or an open binary file, in ONNX or ORT format, or an `onnx.ModelProto`.

    Returns:
        The model's inputs, outputs, metadata and opsets.

    Raises:
        ModelError: The model cannot be read, or is invalid.

    Examples:
        >>> ort.inspect_model("relu.onnx").inputs
        (ValueInfo('x0', tensor(float32, [N, 16])),)
    """
    source = ModelFile(model)
    native = native_options.build(Options(threads=1), source)
    makers = lib.CreateModelEditorSession, lib.CreateModelEditorSessionFromArray
    with source.reading():
        try:
            session = open_session(source, native, *makers)
        except ModelError as error:
            if quirks.can_only_be_read_as_declared(error.detail) and source.opsets:
                return declared_info(source)
            raise explain(source, error) from None
        return ModelInfo(
            describe.value_infos(session.pointer, "Input"),
            describe.value_infos(session.pointer, "Output"),
            describe.value_infos(session.pointer, "OverridableInitializer"),
            describe.metadata(session.pointer),
            FrozenDict(source.opsets or _usual_opsets(session.pointer)),
        )


def _usual_opsets(session: c.OrtSession) -> dict[str, int]:
    """For ORT format: the runtime answers for a domain, but does not list them."""
    opsets = {}
    for domain in "", "ai.onnx.ml", "com.microsoft":
        with suppress(OrtError):
            opsets[domain or ONNX_DOMAIN] = fetch(
                lib.SessionGetOpsetForDomain, session, encode(domain)
            )
    return opsets
