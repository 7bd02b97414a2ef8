"""Compiling a model for its providers ahead of time."""

from collections.abc import Callable
from typing import Unpack, overload

from ort_cffi.errors import InputError, ModelError
from ort_cffi.loading.diagnosis import explain
from ort_cffi.loading.load import prepare
from ort_cffi.loading.native_options import OPTIMIZATION_LEVELS
from ort_cffi.loading.options import SessionOptions
from ort_cffi.loading.recipe import Builder, Recipe
from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.loading.rewrites.ordered import rewrite
from ort_cffi.loading.saving import writing
from ort_cffi.model.model_file import ModelData
from ort_cffi.native import c, check, create, encode_path, ffi, lib, runtime
from ort_cffi.native.cancellable import CancellableLoad
from ort_cffi.native.environment import free
from ort_cffi.types.arguments import as_file_name, as_flag, as_path
from ort_cffi.types.paths import StrPath

_SMALLEST_EXTERNAL_WEIGHT = 1024


@overload
def compile_model(
    model: ModelData | Builder,
    output: None = None,
    *,
    require_compiled: bool = ...,
    **options: Unpack[SessionOptions],
) -> bytes: ...
@overload
def compile_model(
    model: ModelData | Builder,
    output: StrPath,
    *,
    require_compiled: bool = ...,
    embed: bool = ...,
    weights_file: str | None = ...,
    **options: Unpack[SessionOptions],
) -> None: ...
def compile_model(
    model: ModelData | Builder,
    output: StrPath | None = None,
    *,
    require_compiled: bool = False,
    embed: bool = True,
    weights_file: str | None = None,
    **options: Unpack[SessionOptions],
) -> bytes | None:
    """Compile a model for its providers ahead of time.

    A provider that compiles replaces its nodes with a context, which loads quickly. The other nodes
    stay, after basic optimisation unless `optimization` says otherwise.

    Args:
        model: A path or bytes in ONNX format, or a `Graph`.
        output: The file to write. By default, the result is returned instead.
        require_compiled: Whether it is an error if no provider compiles anything.
        embed: Whether each context goes into the model, or into a file beside `output`.
        weights_file: The name of a file beside `output`, for the weights of the nodes that stay.
        **options: The keywords of `Session`, such as `providers`.

    Returns:
        The compiled model's bytes, or None if it was written to `output`.

    Raises:
        ModelError: The model cannot be loaded, compiled or written.
        InputError: An argument is bad, or `output` is one of the model's own files.

    Examples:
        >>> compiled = ort.compile_model("relu.onnx", providers=["cpu"])
        >>> ort.Session(compiled).outputs[0].name
        'y0'
    """
    path = None if output is None else as_path("output=", output)
    weights_file = "" if weights_file is None else as_file_name("weights_file=", weights_file)
    embed = as_flag("embed=", embed)
    require_compiled = as_flag("require_compiled=", require_compiled)
    if path is None and (weights_file or not embed):
        raise InputError("A model compiled to bytes has no folder for other files.")
    compilation = _Compilation(Recipe(model, options))
    compilation.set(lib.ModelCompilationOptions_SetEpContextEmbedMode, embed)
    if require_compiled:
        compilation.set(
            lib.ModelCompilationOptions_SetFlags, lib.OrtCompileApiFlags_ERROR_IF_NO_NODES_COMPILED
        )
    if path is None:
        return compilation.to_bytes()
    compilation.to_file(path, weights_file)
    return None


class _Compilation:
    """The runtime's options for compiling one model, and all that they refer to."""

    def __init__(self, recipe: Recipe) -> None:
        self._original = recipe.open()
        if self._original.is_ort_format:  # The runtime would report success, and write nothing.
            raise ModelError("Cannot compile a model in ORT format. Compile its ONNX form.")
        self._draft = Draft(self._original, recipe.options, is_written=True)
        with self._original.reading():
            rewrite(self._draft)
        self._session_options = prepare(self._draft).handle
        self._options = create(
            lib.CreateModelCompilationOptionsFromSessionOptions,
            runtime().env,
            self._session_options.pointer,
            needs=self._session_options,
        )
        source = self._draft.source
        if source.path and source.loads_by_path:
            self.set(lib.ModelCompilationOptions_SetInputModelPath, encode_path(source.path))
        else:
            self._contents = source.contents()
            self.set(
                lib.ModelCompilationOptions_SetInputModelFromBuffer,
                self._contents,
                len(self._contents),
            )
        level = OPTIMIZATION_LEVELS[recipe.options.optimization or "basic"]
        self.set(lib.ModelCompilationOptions_SetGraphOptimizationLevel, level)

    def set[*Arguments](
        self,
        setter: Callable[[c.OrtModelCompilationOptions, *Arguments], c.OrtStatus],
        *arguments: *Arguments,
    ) -> None:
        check(setter(self._options.pointer, *arguments), ModelError)

    def to_file(self, path: str, weights_file: str) -> None:
        with writing(path, weights_file, self._original) as aside:
            self.set(lib.ModelCompilationOptions_SetOutputModelPath, encode_path(aside))
            if weights_file:
                name = encode_path(weights_file)
                self.set(
                    lib.ModelCompilationOptions_SetOutputModelExternalInitializersFile,
                    name,
                    _SMALLEST_EXTERNAL_WEIGHT,
                )
            self._compile()

    def to_bytes(self) -> bytes:
        result, size = ffi.new("void **"), ffi.new("size_t *")
        self.set(
            lib.ModelCompilationOptions_SetOutputModelBuffer, runtime().allocator, result, size
        )
        try:
            self._compile()
            return bytes(ffi.buffer(result[0], size[0]))
        finally:
            free(result[0])

    def _compile(self) -> None:
        arguments = runtime().env, self._options.pointer
        with self._original.reading():
            try:
                CancellableLoad(self._session_options).launch(lib.CompileModel, arguments)
            except ModelError as error:
                raise explain(self._original, error) from None
