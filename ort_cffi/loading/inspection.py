"""Describing a model without making its kernels or reading its external weights."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ort_cffi.errors import ModelError, OrtError
from ort_cffi.loading import describe, native_options
from ort_cffi.loading.diagnosis import explain
from ort_cffi.loading.load import open_session
from ort_cffi.loading.options import Options
from ort_cffi.loading.recipe import Builder
from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.loading.rewrites.subgraphs import copy_subgraph_outputs
from ort_cffi.model.contents import read_contents
from ort_cffi.model.declarations import declared_info
from ort_cffi.model.fingerprint import FileFingerprint
from ort_cffi.model.model_file import ModelData, ModelFile, ModelSource, changed_files
from ort_cffi.model.names import ONNX_DOMAIN
from ort_cffi.native import c, encode, fetch, lib, quirks
from ort_cffi.types.metadata import Contents, FrozenDict, ModelInfo


def inspect_model(model: ModelSource | Builder) -> ModelInfo:
    """Describe a model, much faster than making a session.

    It makes no kernels and needs no external weights. If the runtime lacks one of the model's
    operators, the result is what the file declares.

    Args:
        model: What `Session` takes.

    Returns:
        The model's inputs, outputs, metadata and opsets, and on demand its nodes and weights.

    Raises:
        ModelError: The model cannot be read, or is invalid.

    Examples:
        >>> ort.inspect_model("relu.onnx").inputs
        (ValueInfo('x0', tensor(float32, [N, 16])),)
    """
    source = model.to_model_file(None, {}) if isinstance(model, Builder) else ModelFile(model)
    return replace(_describe(source), _read_contents=_contents_reader(source))


def _describe(source: ModelFile) -> ModelInfo:
    native = native_options.build(Options(threads=1), source)
    makers = lib.CreateModelEditorSession, lib.CreateModelEditorSessionFromArray
    with source.reading():
        try:
            session = open_session(source, native, *makers)
        except ModelError as error:
            if quirks.can_only_be_read_as_declared(error.detail) and source.opsets:
                return declared_info(source)
            draft = Draft(source, Options(), is_written=False)
            if not source.is_edited and source.encoded_outline.may_use("If", "Loop", "Scan"):
                copy_subgraph_outputs(draft)
            # A session mends some subgraphs that the runtime refuses.
            if draft.source is not source:
                return _describe(draft.source)
            raise explain(source, error) from None
        return ModelInfo(
            describe.value_infos(session.pointer, "Input"),
            describe.value_infos(session.pointer, "Output"),
            describe.value_infos(session.pointer, "OverridableInitializer"),
            describe.metadata(session.pointer),
            FrozenDict(source.opsets or _usual_opsets(session.pointer)),
        )


def _contents_reader(source: ModelFile) -> Callable[[], Contents]:
    """It keeps as little as it can: a file's path, or the model without its large tensors."""
    if source.path and not source.data:
        return partial(_read_again, source.path, source.fingerprints)
    return partial(_read, source.data if source.is_ort_format else source.encoded_outline.data)


def _read_again(path: str, fingerprints: Mapping[str, FileFingerprint]) -> Contents:
    if changed_files(fingerprints):
        raise ModelError(f"{path!r} has changed since it was inspected. Inspect it again.")
    return _read(path)


def _read(model: ModelData) -> Contents:
    source = ModelFile(model)
    with source.reading():
        return read_contents(source)


def _usual_opsets(session: c.OrtSession) -> dict[str, int]:
    """For ORT format: the runtime answers for a domain, but does not list them."""
    opsets = {}
    for domain in "", "ai.onnx.ml", "com.microsoft":
        with suppress(OrtError):
            opsets[domain or ONNX_DOMAIN] = fetch(
                lib.SessionGetOpsetForDomain, session, encode(domain)
            )
    return opsets
