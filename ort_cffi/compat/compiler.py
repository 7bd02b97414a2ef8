"""`ModelCompiler`."""

import os
from collections.abc import Callable
from typing import Any

import ort_cffi as ort
from ort_cffi.compat.enums import GraphOptimizationLevel, OrtCompileApiFlags
from ort_cffi.compat.errors import official
from ort_cffi.compat.options import OPTIMIZATION, SessionOptions


class ModelCompiler:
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
        self._model, self._flags = input_model_path_or_bytes, flags
        self._files = {
            "embed": embed_compiled_data_into_model,
            "weights_file": external_initializers_file_path,
        }
        self._keywords: dict[str, Any] = sess_options._keywords() | {
            "optimization": OPTIMIZATION[graph_optimization_level],
            "require_compiled": flags & OrtCompileApiFlags.ERROR_IF_NO_NODES_COMPILED,
        }

    def compile_to_file(self, output_model_path: str | os.PathLike[str] | None = None) -> None:
        path = output_model_path or f"{os.path.splitext(os.fsdecode(self._model))[0]}_ctx.onnx"
        if self._flags & OrtCompileApiFlags.ERROR_IF_OUTPUT_FILE_EXISTS and os.path.exists(path):
            raise official(ort.OrtError(f"The output {os.fspath(path)!r} exists already."))
        self._compile(path, **self._files)

    def compile_to_bytes(self) -> bytes:
        return bytes(self._compile(None))

    def compile_to_stream(self, write_function: Callable[[bytes], None]) -> None:
        write_function(self.compile_to_bytes())

    def _compile(self, output: Any, **files: Any) -> Any:
        try:
            return ort.compile_model(self._model, output, **files, **self._keywords)
        except ort.OrtError as error:
            raise official(error) from None
