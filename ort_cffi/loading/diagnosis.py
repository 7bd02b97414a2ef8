"""Why a model did not load, in words that the runtime does not have."""

from ort_cffi.errors import ModelError, OrtError
from ort_cffi.loading import describe, native_options
from ort_cffi.loading.options import Options
from ort_cffi.model.building import make_value
from ort_cffi.model.model_file import ModelFile
from ort_cffi.model.names import text
from ort_cffi.model.other_formats import why_not_a_model
from ort_cffi.native import Handle, fetch, lib, quirks, runtime
from ort_cffi.types.dtypes import dtype_name


def explain(source: ModelFile, error: ModelError) -> ModelError:
    """A better error than the runtime's."""
    cause = why_not_a_model(source) or _too_new(error.detail) or _no_kernel(source, error)
    if not cause and quirks.blames_unknown_operator(error.detail):
        cause = f"{error}. Supply the operator, or its library, with operators=[...]."
    return source.error(cause or str(error), error)


def _no_kernel(source: ModelFile, error: ModelError) -> str | None:
    """The runtime names the node, but the cause is nearly always the type of its inputs."""
    blamed = quirks.node_without_kernel(error.detail)
    if blamed is None:
        return None
    # Nodes need not have names, so several may answer to it.
    suspects = [
        [text(name) for name in node.input if name]
        for node in source.outline.graph.node
        if (node.op_type, text(node.name)) == blamed
    ]
    dtypes = _element_types(source, {name for inputs in suspects for name in inputs})
    found = {
        " and ".join(dict.fromkeys(dtypes[name] for name in inputs if name in dtypes))
        for inputs in suspects
    }
    kinds = ", or else ".join(sorted(found - {""})) or "the type of its inputs"
    return (
        f"{str(error).strip()}: there is no {blamed[0]} kernel for {kinds}. "
        "Export that part of the model in another type. Nearly all kernels take float32."
    )


def _element_types(source: ModelFile, names: set[str]) -> dict[str, str]:
    """The runtime infers them if they are outputs, even of a session that it makes no kernels for."""
    if not names:
        return {}
    model = source.copy_outline()
    model.graph.output.extend(map(make_value, names - source.output_names))
    try:
        data = source.with_outline(model).contents()
        native = native_options.build(Options(threads=1), source)
        arguments = runtime().env, data, len(data), native.handle.pointer
        made = fetch(lib.CreateModelEditorSessionFromArray, *arguments)
        session = Handle(made, lib.ReleaseSession, native.handle)
        infos = describe.value_infos(session.pointer, "Output")
    except OrtError:
        return {}
    return {info.name: dtype_name(info.dtype) for info in infos if info.dtype is not None}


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
