"""The official `onnxruntime` interface, over ort_cffi. docs/migration.md lists the differences."""

import importlib
import sys
import typing

from ort_cffi.compat import capi as capi
from ort_cffi.compat.compiler import ModelCompiler as ModelCompiler
from ort_cffi.compat.descriptions import (
    ModelMetadata as ModelMetadata,
    NodeArg as NodeArg,
    OrtArenaCfg as OrtArenaCfg,
    OrtEpAssignedNode as OrtEpAssignedNode,
    OrtEpAssignedSubgraph as OrtEpAssignedSubgraph,
    OrtEpDevice as OrtEpDevice,
    OrtHardwareDevice as OrtHardwareDevice,
    OrtMemoryInfo as OrtMemoryInfo,
)
from ort_cffi.compat.enums import (
    ExecutionMode as ExecutionMode,
    ExecutionOrder as ExecutionOrder,
    GraphOptimizationLevel as GraphOptimizationLevel,
    OrtAllocatorType as OrtAllocatorType,
    OrtCompileApiFlags as OrtCompileApiFlags,
    OrtDeviceMemoryType as OrtDeviceMemoryType,
    OrtDeviceVendorId as OrtDeviceVendorId,
    OrtExecutionProviderDevicePolicy as OrtExecutionProviderDevicePolicy,
    OrtHardwareDeviceType as OrtHardwareDeviceType,
    OrtMemoryInfoDeviceType as OrtMemoryInfoDeviceType,
    OrtMemType as OrtMemType,
)
from ort_cffi.compat.functions import (
    create_and_register_allocator as create_and_register_allocator,
    create_and_register_allocator_v2 as create_and_register_allocator_v2,
    disable_telemetry_events as disable_telemetry_events,
    enable_telemetry_events as enable_telemetry_events,
    get_all_providers as get_all_providers,
    get_available_providers as get_available_providers,
    get_build_info as get_build_info,
    get_device as get_device,
    get_ep_devices as get_ep_devices,
    get_version_string as get_version_string,
    has_collective_ops as has_collective_ops,
    preload_dlls as preload_dlls,
    print_debug_info as print_debug_info,
    register_execution_provider_library as register_execution_provider_library,
    set_default_logger_severity as set_default_logger_severity,
    set_default_logger_verbosity as set_default_logger_verbosity,
    set_global_thread_pool_sizes as set_global_thread_pool_sizes,
    unregister_execution_provider_library as unregister_execution_provider_library,
)
from ort_cffi.compat.installation import install as install
from ort_cffi.compat.io_binding import IOBinding as IOBinding
from ort_cffi.compat.options import (
    LoraAdapter as LoraAdapter,
    RunOptions as RunOptions,
    SessionOptions as SessionOptions,
)
from ort_cffi.compat.session import InferenceSession as InferenceSession, set_seed as set_seed
from ort_cffi.compat.values import OrtValue as OrtValue, copy_tensors as copy_tensors

# The imports above are the one list of public names. What is not callable here is a module.
_PUBLIC = {name: value for name, value in globals().items() if callable(value)}
__all__ = sorted([*_PUBLIC, "capi"])

# The official extension module has these names too. It cannot import them without a cycle.
vars(capi.onnxruntime_pybind11_state).update(_PUBLIC)

package_name = "onnxruntime"
_PURE_PYTHON_SUBPACKAGES = ("backend", "datasets", "quantization", "tools", "transformers")


def __getattr__(name: str) -> typing.Any:
    # The version is read only when asked for, so that `configure` can still choose the library.
    if name in ("__version__", "version"):
        return get_version_string()
    is_installed = sys.modules.get("onnxruntime") is sys.modules[__name__]
    if is_installed and name in _PURE_PYTHON_SUBPACKAGES:
        return importlib.import_module(f"onnxruntime.{name}")
    raise AttributeError(
        f"module 'ort_cffi.compat' has no attribute {name!r}; see docs/migration.md"
    )
