"""The official package's module-level functions."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import ort_cffi as ort
from ort_cffi.compat.descriptions import OrtArenaCfg, OrtEpDevice, OrtMemoryInfo
from ort_cffi.compat.errors import as_official_error, as_runtime_error
from ort_cffi.compat.options import LOG_LEVELS
from ort_cffi.hardware.devices import CPU_PROVIDER
from ort_cffi.hardware.nvidia import preload_nvidia, preload_nvidia_wheels
from ort_cffi.loading.providers import KNOWN
from ort_cffi.loading.shared_arena import register_shared_arena
from ort_cffi.native.environment import build_info

_GPU_PROVIDERS = {"CUDAExecutionProvider", "MIGraphXExecutionProvider", "ROCMExecutionProvider"}


def get_available_providers() -> list[str]:
    """The providers that this build of the runtime has, in order of priority."""
    return ort.available_providers()


def get_all_providers() -> list[str]:
    """Every provider that this package or the runtime knows of, with the CPU's last."""
    names = dict.fromkeys([*(known.name for known in KNOWN.values()), *ort.available_providers()])
    return sorted(names, key=lambda name: name == CPU_PROVIDER)


def get_device() -> str:
    """The text "GPU" if the runtime was built for CUDA, MIGraphX or ROCm, and else "CPU"."""
    return "GPU" if _GPU_PROVIDERS.intersection(ort.available_providers()) else "CPU"


def get_ep_devices() -> list[OrtEpDevice]:
    """Each device, once for each provider that can drive it."""
    return list(map(OrtEpDevice, ort.devices()))


def register_execution_provider_library(name: str, path: str, /) -> None:
    """Load the plugin provider at `path`, and call it `name`."""
    with as_official_error():
        ort.register_provider(name, path)


def unregister_execution_provider_library(name: str, /) -> None:
    """Do nothing.

    The official function unloads the plugin, which crashes whatever still uses its memory.
    """


def get_version_string() -> str:
    """The version of the runtime, and not of this package."""
    return ort.runtime_version()


def get_build_info() -> str:
    """The runtime's own account of how it was built."""
    return build_info()


def has_collective_ops() -> bool:
    """Always False: only training builds have them, and those are not published."""
    return False


def print_debug_info() -> None:
    """Print the versions, the build and the providers. The official report is longer."""
    print(f"ort_cffi {ort.__version__}, ONNX Runtime {ort.runtime_version()}")
    print(build_info())
    print("providers:", ", ".join(ort.available_providers()))


def set_default_logger_severity(severity: int, /) -> None:
    """Log only from this severity up, where 0 is verbose and 4 is fatal.

    Here the messages go to the "ort_cffi" logger, and are printed only if that has no handler.
    """
    if severity not in LOG_LEVELS:
        raise RuntimeError(f"A logging severity is from 0 to 4, but got {severity}.")
    ort.set_log_level(LOG_LEVELS[severity])


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Do nothing: only debug builds of the runtime have levels of verbosity."""


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """Set the size of the pool that sessions share.

    Here `inter_op_num_threads` is ignored, and a change after the runtime's first use only warns.
    """
    _configure_or_warn(threads=intra_op_num_threads or None)


def disable_telemetry_events() -> None:
    """Turn telemetry off. Here it is off already, unless the program has asked for it."""
    _configure_or_warn(telemetry=False)


def enable_telemetry_events() -> None:
    """Turn telemetry on. Here that works only before the runtime's first use, and else warns."""
    _configure_or_warn(telemetry=True)


def _configure_or_warn(**settings: Any) -> None:
    try:
        ort.configure(**settings)
    except ort.LibraryError as error:
        warnings.warn(str(error), stacklevel=3)


def preload_dlls(
    cuda: bool = True,
    cudnn: bool = True,
    msvc: bool = True,
    directory: str | os.PathLike[str] | None = None,
) -> None:
    """Load NVIDIA's libraries from `directory`, or else from their wheels.

    Here `cuda` and `cudnn` each ask for all of them, and `msvc` is ignored.
    """
    if not (cuda or cudnn):
        return
    if directory:
        preload_nvidia([os.fspath(directory)])
    elif get_device() == "GPU":
        preload_nvidia_wheels()


def create_and_register_allocator(memory: OrtMemoryInfo, arena: OrtArenaCfg | None, /) -> None:
    """Make the arena of the sessions that set "session.use_env_allocators" from now on.

    Here each session keeps its own arena on a device, so settings for one only warn.
    """
    given = asdict(arena or OrtArenaCfg())
    settings = {key: value for key, value in given.items() if value != getattr(OrtArenaCfg(), key)}
    if memory.name == "Cpu":
        with as_runtime_error():
            register_shared_arena(settings)
    elif settings:
        warnings.warn(
            f"The arena's settings have no effect on {memory.name}. Give its provider's own "
            "options, such as gpu_mem_limit.",
            stacklevel=2,
        )


def create_and_register_allocator_v2(
    provider: str, memory: OrtMemoryInfo, options: Mapping[str, str], arena: OrtArenaCfg | None, /
) -> None:
    """Like `create_and_register_allocator`. Here `provider` and `options` are ignored."""
    create_and_register_allocator(memory, arena)
