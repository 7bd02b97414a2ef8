"""`ModelCompiler`."""

import os
from collections.abc import Callable

import ort_cffi as ort
from ort_cffi.compat.enums import GraphOptimizationLevel, OrtCompileApiFlags
from ort_cffi.compat.errors import as_official_error, official
from ort_cffi.compat.options import OPTIMIZATION, SessionOptions


class ModelCompiler:
    """Compiles a model, ahead of time, for the providers in `sess_options`.

    Here the size threshold has no effect, and there is no callback for each initializer.
    """

    def __init__(
        self,
        sess_options: SessionOptions,
        input_model_path_or_bytes: str | os.PathLike[str] | bytes,
        embed_compiled_data_into_model: bool = False,
        external_initializers_file_path: str | os.PathLike[str] | None = None,
        external_initializers_size_threshold: int = 1024,
        flags: int = OrtCompileApiFlags.NONE,
        graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_DISABLE_ALL,
    ) -> None:
        self._model = input_model_path_or_bytes
        self._embed = embed_compiled_data_into_model
        self._weights_file = external_initializers_file_path
        self._require_compiled = bool(flags & OrtCompileApiFlags.ERROR_IF_NO_NODES_COMPILED)
        self._may_overwrite = not flags & OrtCompileApiFlags.ERROR_IF_OUTPUT_FILE_EXISTS
        self._options = sess_options.to_keywords()
        self._options["optimization"] = OPTIMIZATION[graph_optimization_level]

    def compile_to_file(self, output_model_path: str | os.PathLike[str] | None = None) -> None:
        """Write the compiled model. By default, "model.onnx" becomes "model_ctx.onnx"."""
        path = output_model_path or f"{os.path.splitext(os.fsdecode(self._model))[0]}_ctx.onnx"
        if not self._may_overwrite and os.path.exists(path):
            raise official(ort.OrtError(f"The output {os.fspath(path)!r} exists already."))
        with as_official_error():
            ort.compile_model(
                self._model,
                path,
                require_compiled=self._require_compiled,
                embed=self._embed,
                weights_file=os.fspath(self._weights_file) if self._weights_file else None,
                **self._options,
            )

    def compile_to_bytes(self) -> bytes:
        """Give the compiled model. Here it always holds its compiled data and its weights."""
        with as_official_error():
            return ort.compile_model(
                self._model, require_compiled=self._require_compiled, **self._options
            )

    def compile_to_stream(self, write_function: Callable[[bytes], None]) -> None:
        """Pass the compiled model to `write_function`. Here that is one call, with all of it."""
        write_function(self.compile_to_bytes())
