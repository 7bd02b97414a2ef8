"""A fast, safe Python binding to ONNX Runtime."""

import importlib
import typing

from ort_cffi.errors import (
    InputError as InputError,
    LibraryError as LibraryError,
    ModelError as ModelError,
    OrtError as OrtError,
    ProviderError as ProviderError,
    RunCancelled as RunCancelled,
    RunError as RunError,
    RunTimeout as RunTimeout,
)
from ort_cffi.hardware.devices import (
    Device as Device,
    DeviceType as DeviceType,
    devices as devices,
    register_provider as register_provider,
)
from ort_cffi.loading.options import SessionOptions as SessionOptions
from ort_cffi.loading.providers import (
    Provider as Provider,
    available_providers as available_providers,
)
from ort_cffi.loading.weights import SharedWeights as SharedWeights
from ort_cffi.migration import old_pickles as _old_pickles
from ort_cffi.native.cores import usable_cores as usable_cores
from ort_cffi.native.environment import (
    configure as configure,
    runtime_version as runtime_version,
    set_log_level as set_log_level,
)
from ort_cffi.running.control import Adapter as Adapter, RunOptions as RunOptions
from ort_cffi.running.outputs import Outputs as Outputs
from ort_cffi.session import Session as Session
from ort_cffi.types.metadata import (
    Metadata as Metadata,
    ModelInfo as ModelInfo,
    Node as Node,
    PlacedNode as PlacedNode,
)
from ort_cffi.types.value_types import (
    MapType as MapType,
    OpaqueType as OpaqueType,
    OptionalType as OptionalType,
    SequenceType as SequenceType,
    SparseType as SparseType,
    TensorType as TensorType,
    ValueInfo as ValueInfo,
    tensor_type as tensor_type,
)
from ort_cffi.values.sparse import Coo as Coo, Csr as Csr
from ort_cffi.values.tensor import Tensor as Tensor
from ort_cffi.values.value import Value as Value

# Many programs need none of these, so they are imported on first use.
_MODULES_BY_NAME = {
    "compile_model": "authoring.compiler",
    "Graph": "authoring.graph",
    "Operator": "authoring.operators",
    "operator": "authoring.operators",
    "Binding": "binding.binding",
    "inspect_model": "loading.inspection",
    "Stream": "streams.stream",
    "Profile": "types.profile",
    "Trace": "debugging.results",
    "TraceRow": "debugging.rows",
    "trace": "debugging.tracing",
    "Batcher": "serving.batcher",
    "Overloaded": "serving.scheduler",
    "BatcherStats": "serving.stats",
}

__version__ = "0.3.0"
# What is not callable here is a module.
__all__ = sorted(
    [*_MODULES_BY_NAME, *(name for name, value in globals().items() if callable(value))]
)

if typing.TYPE_CHECKING:
    from ort_cffi.authoring.compiler import compile_model as compile_model
    from ort_cffi.authoring.graph import Graph as Graph
    from ort_cffi.authoring.operators import Operator as Operator, operator as operator
    from ort_cffi.binding.binding import Binding as Binding
    from ort_cffi.debugging.results import Trace as Trace
    from ort_cffi.debugging.rows import TraceRow as TraceRow
    from ort_cffi.debugging.tracing import trace as trace
    from ort_cffi.loading.inspection import inspect_model as inspect_model
    from ort_cffi.serving.batcher import Batcher as Batcher
    from ort_cffi.serving.scheduler import Overloaded as Overloaded
    from ort_cffi.serving.stats import BatcherStats as BatcherStats
    from ort_cffi.streams.stream import Stream as Stream
    from ort_cffi.types.profile import Profile as Profile
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES_BY_NAME:
            raise AttributeError(f"module 'ort_cffi' has no attribute {name!r}")
        return getattr(importlib.import_module(f"ort_cffi.{_MODULES_BY_NAME[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_MODULES_BY_NAME]


_old_pickles.resolve_moved_names()
