"""The official `onnxruntime` interface, over ort_cffi. docs/migration.md lists the differences."""

import sys
from importlib import import_module
from typing import Any

from ort_cffi.compat import capi
from ort_cffi.compat.compiler import ModelCompiler
from ort_cffi.compat.descriptions import (
    ModelMetadata,
    NodeArg,
    OrtArenaCfg,
    OrtEpAssignedNode,
    OrtEpAssignedSubgraph,
    OrtEpDevice,
    OrtHardwareDevice,
    OrtMemoryInfo,
)
from ort_cffi.compat.enums import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtAllocatorType,
    OrtCompileApiFlags,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtExecutionProviderDevicePolicy,
    OrtHardwareDeviceType,
    OrtMemoryInfoDeviceType,
    OrtMemType,
)
from ort_cffi.compat.functions import (
    create_and_register_allocator,
    create_and_register_allocator_v2,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_ep_devices,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    print_debug_info,
    register_execution_provider_library,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
    unregister_execution_provider_library,
)
from ort_cffi.compat.installation import install
from ort_cffi.compat.io_binding import IOBinding
from ort_cffi.compat.options import LoraAdapter, RunOptions, SessionOptions
from ort_cffi.compat.session import InferenceSession
from ort_cffi.compat.values import OrtValue, copy_tensors

__all__ = [
    "ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel", "IOBinding", "InferenceSession",
    "LoraAdapter", "ModelCompiler", "ModelMetadata", "NodeArg", "OrtAllocatorType", "OrtArenaCfg",
    "OrtCompileApiFlags", "OrtDeviceMemoryType", "OrtDeviceVendorId", "OrtEpAssignedNode",
    "OrtEpAssignedSubgraph", "OrtEpDevice", "OrtExecutionProviderDevicePolicy", "OrtHardwareDevice",
    "OrtHardwareDeviceType", "OrtMemType", "OrtMemoryInfo", "OrtMemoryInfoDeviceType", "OrtValue",
    "RunOptions", "SessionOptions", "capi", "copy_tensors", "create_and_register_allocator",
    "create_and_register_allocator_v2", "disable_telemetry_events", "enable_telemetry_events",
    "get_all_providers", "get_available_providers", "get_build_info", "get_device",
    "get_ep_devices", "get_version_string", "has_collective_ops", "install", "preload_dlls",
    "print_debug_info", "register_execution_provider_library", "set_default_logger_severity",
    "set_default_logger_verbosity", "set_global_thread_pool_sizes", "set_seed",
    "unregister_execution_provider_library",
]  # fmt: skip

package_name = "onnxruntime"


def __getattr__(name: str) -> Any:
    if name in (
        "__version__",
        "version",
    ):  # Late, so that `configure` can still choose the library.
        return get_version_string()
    is_installed = sys.modules.get("onnxruntime") is sys.modules[__name__]
    if is_installed and name in ("backend", "datasets", "quantization", "tools", "transformers"):
        return import_module(f"onnxruntime.{name}")
    raise AttributeError(
        f"module 'ort_cffi.compat' has no attribute {name!r}; see docs/migration.md"
    )
