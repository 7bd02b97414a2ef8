"""The official package's module-level functions."""

import os
import warnings
from collections.abc import Mapping

import ort_cffi as ort
from ort_cffi.compat.descriptions import OrtArenaCfg, OrtEpDevice, OrtMemoryInfo
from ort_cffi.compat.errors import official
from ort_cffi.compat.options import LOG_LEVELS
from ort_cffi.hardware.nvidia import preload_nvidia, preload_nvidia_wheels
from ort_cffi.loading.providers import KNOWN
from ort_cffi.native.environment import build_info

_GPU_PROVIDERS = {"CUDAExecutionProvider", "MIGraphXExecutionProvider", "ROCMExecutionProvider"}


def get_available_providers() -> list[str]:
    return ort.available_providers()


def get_all_providers() -> list[str]:
    names = dict.fromkeys([*(known.name for known in KNOWN.values()), *ort.available_providers()])
    return sorted(names, key=lambda name: name == "CPUExecutionProvider")


def get_device() -> str:
    return "GPU" if _GPU_PROVIDERS.intersection(ort.available_providers()) else "CPU"


def get_ep_devices() -> list[OrtEpDevice]:
    return list(map(OrtEpDevice, ort.devices()))


def register_execution_provider_library(name: str, path: str, /) -> None:
    try:
        ort.register_provider(name, path)
    except ort.OrtError as error:
        raise official(error) from None


def unregister_execution_provider_library(name: str, /) -> None:
    """Leaves the plugin loaded: unloading it would crash whatever still uses its memory."""


def get_version_string() -> str:
    return ort.runtime_version()


def get_build_info() -> str:
    return build_info()


def has_collective_ops() -> bool:
    """Only training builds have them, and those are not published."""
    return False


def print_debug_info() -> None:
    print(
        f"ort_cffi {ort.__version__}, ONNX Runtime {ort.runtime_version()}", build_info(), sep="\n"
    )
    print("providers:", ", ".join(ort.available_providers()))


def set_default_logger_severity(severity: int, /) -> None:
    if severity not in LOG_LEVELS:
        raise RuntimeError(f"A logging severity is from 0 to 4, but got {severity}.")
    ort.set_log_level(LOG_LEVELS[severity])


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Has no effect: only debug builds of the runtime have levels of verbosity."""


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    try:
        ort.configure(threads=intra_op_num_threads or None)
    except ort.LibraryError as error:
        warnings.warn(str(error), stacklevel=2)


def disable_telemetry_events() -> None:
    """Telemetry is off already, unless the program has asked for it."""
    _set_telemetry(False)


def enable_telemetry_events() -> None:
    _set_telemetry(True)


def _set_telemetry(wanted: bool) -> None:
    try:
        ort.configure(telemetry=wanted)
    except ort.LibraryError as error:
        warnings.warn(str(error), stacklevel=3)


def set_seed(seed: int, /) -> None:
    warnings.warn(
        "set_seed has no effect, as the C API lacks it. Seed the model's random nodes.",
        stacklevel=2,
    )


def preload_dlls(
    cuda: bool = True,
    cudnn: bool = True,
    msvc: bool = True,
    directory: str | os.PathLike[str] | None = None,
) -> None:
    if directory and (cuda or cudnn):
        preload_nvidia([os.fspath(directory)])
    elif (cuda or cudnn) and get_device() == "GPU":
        preload_nvidia_wheels()


def create_and_register_allocator(memory: OrtMemoryInfo, arena: OrtArenaCfg | None, /) -> None:
    """The shared arena is made when a session first sets "session.use_env_allocators"."""


def create_and_register_allocator_v2(
    provider: str, memory: OrtMemoryInfo, options: Mapping[str, str], arena: OrtArenaCfg | None, /
) -> None:
    """As `create_and_register_allocator`. Each session keeps its own arena on a device."""
