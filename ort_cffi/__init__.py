"""A fast, safe Python binding to ONNX Runtime."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ort_cffi.errors import (
    InputError,
    LibraryError,
    ModelError,
    OrtError,
    ProviderError,
    RunCancelled,
    RunError,
    RunTimeout,
)
from ort_cffi.native.environment import configure, runtime_version, set_log_level
from ort_cffi.session import Session

if TYPE_CHECKING:
    from ort_cffi.authoring.compiler import compile_model
    from ort_cffi.authoring.graph import Graph
    from ort_cffi.authoring.operators import Operator, operator
    from ort_cffi.hardware.devices import Device, DeviceType, devices, register_provider
    from ort_cffi.loading.inspection import inspect_model
    from ort_cffi.loading.options import SessionOptions
    from ort_cffi.loading.providers import Provider, available_providers
    from ort_cffi.loading.weights import SharedWeights
    from ort_cffi.running.adapters import Adapter
    from ort_cffi.running.binding import Binding
    from ort_cffi.running.control import RunOptions
    from ort_cffi.running.outputs import Outputs
    from ort_cffi.running.profiling import Profile
    from ort_cffi.running.stream import Stream
    from ort_cffi.types.metadata import Metadata, ModelInfo, PlacedNode
    from ort_cffi.types.value_types import (
        MapType,
        OpaqueType,
        OptionalType,
        SequenceType,
        SparseType,
        TensorType,
        ValueInfo,
        tensor_type,
    )
    from ort_cffi.values.sparse import Coo, Csr
    from ort_cffi.values.tensor import Tensor
    from ort_cffi.values.value import Value

__version__ = "0.1.0"

# These cost nothing until they are used.
_LAZY = {
    "running.adapters": "Adapter",
    "authoring.compiler": "compile_model",
    "authoring.graph": "Graph",
    "hardware.devices": "Device DeviceType devices register_provider",
    "loading.inspection": "inspect_model",
    "loading.options": "SessionOptions",
    "loading.providers": "Provider available_providers",
    "loading.weights": "SharedWeights",
    "types.metadata": "Metadata ModelInfo PlacedNode",
    "authoring.operators": "Operator operator",
    "running.profiling": "Profile",
    "running.binding": "Binding",
    "running.outputs": "Outputs",
    "running.stream": "Stream",
    "running.control": "RunOptions",
    "types.value_types": "MapType OpaqueType OptionalType SequenceType SparseType TensorType ValueInfo "
    "tensor_type",
    "values.sparse": "Coo Csr",
    "values.tensor": "Tensor",
    "values.value": "Value",
}

__all__ = [
    "Adapter", "Binding", "Coo", "Csr", "Device", "DeviceType", "Graph", "InputError",
    "LibraryError", "MapType", "Metadata", "ModelError", "ModelInfo", "OpaqueType", "Operator",
    "OptionalType", "OrtError", "Outputs", "PlacedNode", "Profile", "Provider", "ProviderError",
    "RunCancelled", "RunError", "RunOptions", "RunTimeout", "SequenceType", "Session",
    "SessionOptions", "SharedWeights", "SparseType", "Stream", "Tensor", "TensorType", "Value",
    "ValueInfo", "available_providers", "compile_model", "configure", "devices", "inspect_model",
    "operator", "register_provider", "runtime_version", "set_log_level", "tensor_type",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _LAZY.items():
            if name in names.split():
                globals()[name] = getattr(import_module(f"ort_cffi.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'ort_cffi' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
