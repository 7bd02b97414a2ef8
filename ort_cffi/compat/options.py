"""`SessionOptions` and `RunOptions`, which record their settings until they are used."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

import ort_cffi as ort
from ort_cffi.compat.descriptions import OrtEpDevice
from ort_cffi.compat.enums import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtExecutionProviderDevicePolicy,
)
from ort_cffi.compat.errors import NoSuchFile, as_runtime_error, official
from ort_cffi.compat.values import OrtValue

LOG_LEVELS: Any = dict(enumerate(["verbose", "info", "warning", "error", "fatal"]))
OPTIMIZATION = dict(
    zip(GraphOptimizationLevel, ["none", "basic", "extended", "layout", "all"], strict=True)
)


@dataclass(slots=True, weakref_slot=True, eq=False)
class SessionOptions:
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    # The C API has no setting for these, and they change no result.
    enable_mem_reuse: bool = True
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT

    # The native options that the methods set.
    _native: dict[str, Any] = field(default_factory=dict, repr=False)
    _shared: dict[str, Any] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._add("config", {key: value})

    def get_session_config_entry(self, key: str, /) -> str:
        return _entry(self._native.get("config", {}), key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._add("dims", {name: size})

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        self._add("denotations", {denotation: size})

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        self._shared[name] = value.numpy()
        self._native.pop("weights", None)

    def add_external_initializers(
        self, names: Sequence[str], values: Sequence[OrtValue], /
    ) -> None:
        self._add("initializers", dict(zip(names, map(OrtValue.numpy, values), strict=True)))

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], sizes: Sequence[int], /
    ) -> None:
        parts = (
            memoryview(buffer).cast("B")[:size] for buffer, size in zip(buffers, sizes, strict=True)
        )
        self._add("external_data", dict(zip(names, map(bytes, parts), strict=True)))

    def register_custom_ops_library(self, path: str, /) -> None:
        self._native.setdefault("operators", []).append(os.fspath(path))

    def add_provider(self, name: str, options: Mapping[str, str], /) -> None:
        self._native.setdefault("providers", []).append((name, dict(options)))

    def add_provider_for_devices(
        self, devices: Sequence[OrtEpDevice], options: Mapping[str, str], /
    ) -> None:
        self._native.setdefault("providers", []).extend(
            (each._device, dict(options)) for each in devices
        )

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy, /) -> None:
        self._native["policy"] = policy.name.lower()

    def has_providers(self) -> bool:
        return bool(self._native.get("providers") or self._native.get("policy"))

    def _add(self, option: str, entries: Mapping[str, Any]) -> None:
        self._native.setdefault(option, {}).update(entries)

    def _keywords(self) -> dict[str, Any]:
        if self._shared and "weights" not in self._native:
            self._native["weights"] = ort.SharedWeights(self._shared)
        shares_arena = self._native.get("config", {}).get("session.use_env_allocators") == "1"
        own_pool = self.use_per_session_threads
        return self._native | {
            "arena": "shared" if shares_arena else bool(self.enable_cpu_mem_arena),
            "memory_pattern": self.enable_mem_pattern,
            "profile": self.enable_profiling and (self.profile_file_prefix or os.curdir + os.sep),
            "execution_mode": ExecutionMode(self.execution_mode).name[4:].lower(),
            "optimization": OPTIMIZATION[self.graph_optimization_level],
            "threads": self.intra_op_num_threads
            if own_pool and self.intra_op_num_threads > 0
            else None,
            "inter_threads": self.inter_op_num_threads if self.inter_op_num_threads > 0 else None,
            "log_level": LOG_LEVELS.get(self.log_severity_level),
            "verbosity": self.log_verbosity_level,
            "name": self.logid or None,
            "save_optimized": self.optimized_model_filepath or None,
            "deterministic": self.use_deterministic_compute,
        }


class LoraAdapter:
    def Load(self, path: str, /) -> None:
        try:
            self._adapter = ort.Adapter(path)
        except ort.OrtError as error:
            raise official(error, NoSuchFile) from None


class RunOptions:
    def __init__(self) -> None:
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False  # Only training builds heed it.
        self._config: dict[str, str] = {}
        self._adapters: list[ort.Adapter] = []
        self._terminate = False
        self._made: WeakSet[ort.RunOptions] = WeakSet()

    @property
    def terminate(self) -> bool:
        return self._terminate

    @terminate.setter
    def terminate(self, stop: bool) -> None:
        self._terminate = stop
        for native in list(self._made) if stop else ():
            native.cancel()

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._config = self._config | {key: value}

    def get_run_config_entry(self, key: str, /) -> str:
        return _entry(self._config, key)

    def add_active_adapter(self, adapter: LoraAdapter, /) -> None:
        self._adapters = [*self._adapters, adapter._adapter]

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        super().__setattr__("_current", None)

    def _native(self) -> ort.RunOptions:
        """The native options for the settings as they are now."""
        current: ort.RunOptions | None = vars(self)["_current"]
        if current is None:
            with as_runtime_error():
                current = ort.RunOptions(
                    tag=self.logid or None,
                    config=self._config,
                    log_level=LOG_LEVELS.get(self.log_severity_level),
                    verbosity=self.log_verbosity_level or None,
                    adapters=self._adapters,
                )
            self._made.add(current)
            if self._terminate:
                current.cancel()
            vars(self)["_current"] = current
        return current


def _entry(config: Mapping[str, str], key: str) -> str:
    if key not in config:
        raise RuntimeError(f"There is no config entry {key!r}.")
    return config[key]
