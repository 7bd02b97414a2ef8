"""LoRA adapters: alternative weights, chosen for each run."""

import os

from ort_cffi.errors import ModelError
from ort_cffi.native import create, ffi, lib, runtime
from ort_cffi.types.paths import StrPath


class Adapter:
    """A LoRA adapter, which supplies a model's overridable initializers for the runs that use it.

    Give it to `RunOptions(adapters=)`. Its parameters go to the initializers of the same names.

    Args:
        adapter: The path or the bytes of an `.onnx_adapter` file.

    Raises:
        ModelError: The file cannot be read, or is not an adapter.

    Examples:
        >>> ort.Adapter("absent")
        Traceback (most recent call last):
        ort_cffi.errors.ModelError: Cannot load the adapter 'absent': No such file or directory.
    """

    def __init__(self, adapter: StrPath | bytes | bytearray | memoryview) -> None:
        runtime()
        label = "from bytes"
        try:
            if isinstance(adapter, str | os.PathLike):
                label = repr(os.fspath(adapter))
                # It is read, not mapped, since rewriting the file must not change a live adapter.
                with open(adapter, "rb") as file:
                    adapter = file.read()
            data = bytes(memoryview(adapter))
            creator = lib.CreateLoraAdapterFromArray
            self._handle = create(creator, data, len(data), ffi.NULL, error=ModelError)
        except (OSError, TypeError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise ModelError(f"Cannot load the adapter {label}: {cause}.") from None
        except ModelError as error:
            message = f"Cannot load the adapter {label}: it is damaged, or no .onnx_adapter file."
            raise ModelError(message, error.code, error.detail) from None
