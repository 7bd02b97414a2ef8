"""LoRA adapters: alternative weights, chosen for each run."""

import os

from ort_cffi.errors import ModelError
from ort_cffi.native import create, ffi, lib, runtime
from ort_cffi.onnx_format.model_file import ModelData


class Adapter:
    """An `.onnx_adapter` file, from its path or bytes. Give it to `RunOptions(adapters=)`.

    Its parameters are fed to the model's overridable initializers of the same names.
    """

    def __init__(self, adapter: ModelData) -> None:
        runtime()
        label = "from bytes"
        try:
            if isinstance(adapter, str | os.PathLike):
                label = repr(os.fspath(adapter))
                # Read, not mapped: rewriting the file must not change a live adapter.
                with open(adapter, "rb") as file:
                    adapter = file.read()
            data = bytes(memoryview(adapter))
            creator = lib.CreateLoraAdapterFromArray
            self.handle = create(creator, data, len(data), ffi.NULL, error=ModelError)
        except OSError as error:
            raise ModelError(f"Cannot load the adapter {label}: {error.strerror}.") from None
        except ModelError as error:
            message = (
                f"Cannot load the adapter {label}: it is damaged, or not an .onnx_adapter file."
            )
            raise ModelError(message, error.code, error.detail) from None
