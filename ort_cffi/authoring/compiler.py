"""Compiling a model for its providers ahead of time."""

from typing import Unpack, overload

from ort_cffi.errors import InputError, ModelError
from ort_cffi.loading.diagnosis import explain
from ort_cffi.loading.load import prepare
from ort_cffi.loading.options import OPTIMIZATION, SessionOptions
from ort_cffi.loading.recipe import Recipe
from ort_cffi.loading.saving import writing
from ort_cffi.native import Pointer, check, create, encode_path, ffi, lib, runtime
from ort_cffi.native.calls import whole_buffer
from ort_cffi.native.cancellable import CancellableLoad
from ort_cffi.native.environment import free
from ort_cffi.onnx_format.model_file import ModelData
from ort_cffi.types.paths import StrPath, absolute

_SMALLEST_EXTERNAL_WEIGHT = 1024


@overload
def compile_model(
    model: ModelData,
    output: None = None,
    *,
    require_compiled: bool = ...,
    **options: Unpack[SessionOptions],
) -> bytes: ...
@overload
def compile_model(
    model: ModelData,
    output: StrPath,
    *,
    require_compiled: bool = ...,
    embed: bool = ...,
    weights_file: str | None = ...,
    **options: Unpack[SessionOptions],
) -> None: ...
def compile_model(
    model: ModelData,
    output: StrPath | None = None,
    *,
    require_compiled: bool = False,
    embed: bool = True,
    weights_file: str | None = None,
    **options: Unpack[SessionOptions],
) -> bytes | None:
    """Compile for the providers in `options`, to the file `output` or else to bytes.

    A provider that compiles replaces its nodes with a context, which is in the model unless
    `embed` is false. The other nodes stay; `require_compiled` makes it an error if all do.
    `weights_file` names a file beside `output` for their weights.
    """
    if output is None and (weights_file or not embed):
        raise InputError("A model compiled to bytes has no folder for other files.")
    recipe = Recipe(model, options)
    original = recipe.source()
    if recipe.builder or original is None:
        raise ModelError("Cannot compile a graph. Save it, and compile the file.")
    if original.is_ort_format:  # The runtime would report success, and write nothing.
        raise ModelError("Cannot compile a model in ORT format. Compile its ONNX form.")
    source, native = prepare(original, recipe.options)
    assert source is not None
    creator = lib.CreateModelCompilationOptionsFromSessionOptions
    job = create(creator, runtime().env, native.handle.pointer, needs=native.handle)

    def set_option(name: str, *arguments: Pointer) -> None:
        check(
            getattr(lib, f"ModelCompilationOptions_Set{name}")(job.pointer, *arguments), ModelError
        )

    contents = whole_buffer(source.contents)
    if source.loads_by_path:
        set_option("InputModelPath", encode_path(source.path or ""))
    else:
        set_option("InputModelFromBuffer", contents, len(contents))
    set_option("EpContextEmbedMode", embed)
    set_option("Flags", lib.OrtCompileApiFlags_ERROR_IF_NO_NODES_COMPILED * bool(require_compiled))
    set_option("GraphOptimizationLevel", OPTIMIZATION[recipe.options.get("optimization", "basic")])

    def compile_now() -> None:
        try:
            CancellableLoad(native.handle).launch(lib.CompileModel, (runtime().env, job.pointer))
        except ModelError as error:
            raise explain(original, error, recipe.options.get("external_data", ())) from None

    if output is not None:
        with writing(absolute(output), weights_file, original) as path:
            set_option("OutputModelPath", encode_path(path))
            if weights_file:
                name = encode_path(weights_file)
                set_option("OutputModelExternalInitializersFile", name, _SMALLEST_EXTERNAL_WEIGHT)
            compile_now()
        return None
    result, size = ffi.new("void **"), ffi.new("size_t *")
    set_option("OutputModelBuffer", runtime().allocator, result, size)
    try:
        compile_now()
        return bytes(ffi.buffer(result[0], size[0]))
    finally:
        free(result[0])
