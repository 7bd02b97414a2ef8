"""`InferenceSession`."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import ort_cffi as ort
from ort_cffi.compat import descriptions, providers as choosing
from ort_cffi.compat.descriptions import (
    ModelMetadata,
    NodeArg,
    OrtEpAssignedSubgraph,
    OrtEpDevice,
    OrtMemoryInfo,
)
from ort_cffi.compat.errors import InvalidProtobuf, NoSuchFile, as_runtime_error, official
from ort_cffi.compat.io_binding import IOBinding
from ort_cffi.compat.options import RunOptions, SessionOptions
from ort_cffi.compat.values import OrtValue, contents

Names = Sequence[str] | None


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'")
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._sess_options = sess_options or SessionOptions()
        self._enable_fallback = int(kwargs.get("enable_fallback", 1)) == 1
        self._disabled_optimizers = ";".join(kwargs.get("disabled_optimizers") or ())
        self._load(choosing.requested(providers, provider_options, self._enable_fallback))

    def _load(self, chosen: choosing.Options) -> None:
        keywords = self._sess_options._keywords()
        if chosen:
            keywords |= {
                "providers": choosing.native_providers(chosen, self._enable_fallback),
                "policy": None,
            }
        if self._disabled_optimizers:
            disabled = {"optimization.disable_specified_optimizers": self._disabled_optimizers}
            keywords["config"] = keywords.get("config", {}) | disabled
        model: Any = self._model_bytes if self._model_path is None else self._model_path
        if _is_same_file(self._model_path, keywords["save_optimized"]):
            keywords["data_dir"], model = os.path.dirname(model), Path(model).read_bytes()
        try:
            self._native = native = ort.Session(model, **keywords)
        except ort.OrtError as error:
            is_missing = self._model_path is not None and not os.path.exists(self._model_path)
            raise official(error, NoSuchFile if is_missing else InvalidProtobuf) from None
        self._providers = choosing.in_use(chosen, native)
        self._provider_options = {name: chosen.get(name, {}) for name in self._providers}
        self._inputs_meta = list(map(descriptions.node_arg, native.inputs))
        self._outputs_meta = list(map(descriptions.node_arg, native.outputs))
        self._overridable_initializers = list(
            map(descriptions.node_arg, native.overridable_initializers)
        )
        self._model_meta = descriptions.model_metadata(native.metadata)
        self._input_types = {
            info.name: info.type for info in native.inputs + native.overridable_initializers
        }
        self._output_types = {info.name: info.type for info in native.outputs}

    def run(
        self, output_names: Names, input_feed: Any, run_options: RunOptions | None = None
    ) -> list[Any]:
        if OrtValue in map(type, input_feed.values()):
            input_feed = contents(input_feed)
        try:
            if run_options is None:
                return [*self._native.run(input_feed, output_names or None)]
            return [
                *self._native.run(input_feed, output_names or None, options=run_options._native())
            ]
        except ort.OrtError as error:
            raise self._run_error(error, input_feed) from None

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        results = InferenceSession.run(self, output_names, input_dict_ort_values, run_options)
        return list(
            map(OrtValue, results, map(self._output_types.get, output_names or self._output_types))
        )

    def run_async(
        self,
        output_names: Names,
        input_feed: Any,
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        from ort_cffi.running.workers import workers

        def work(feed: Any) -> None:
            try:
                results, problem = InferenceSession.run(self, output_names, feed, run_options), ""
            except Exception as error:
                results, problem = [], str(error)
            try:
                callback(results, user_data, problem)
            except Exception as error:
                sys.excepthook(type(error), error, error.__traceback__)

        self._check_complete(input_feed)
        workers().submit(partial(work, dict(input_feed)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise ValueError("This binding belongs to another session.")
        try:
            iobinding._run(self._native, run_options._native() if run_options else None)
        except ort.OrtError as error:
            raise RuntimeError(f"Error in execution: {error}") from None

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: Any,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id)

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> choosing.Options:
        return self._provider_options

    def get_provider_graph_assignment_info(self) -> list[OrtEpAssignedSubgraph]:
        return [OrtEpAssignedSubgraph(*part) for part in self._native.placement.items() if part[1]]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return list(map(OrtEpDevice, self._native.input_devices.values()))

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return list(map(descriptions.memory_info, self._native.input_devices.values()))

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return list(map(descriptions.memory_info, self._native.output_devices.values()))

    def set_providers(
        self,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
    ) -> None:
        self._load(choosing.requested(providers, provider_options, self._enable_fallback))

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        with as_runtime_error():
            self._native.set_provider_options(options)

    def disable_fallback(self) -> None:
        self._enable_fallback = False

    def enable_fallback(self) -> None:
        self._enable_fallback = True

    def end_profiling(self) -> str:
        with suppress(ort.OrtError):
            return str(self._native.end_profiling().path)
        return ""

    def get_profiling_start_time_ns(self) -> int:
        return self._native.profiling_start_ns

    def _check_complete(self, feed: Mapping[str, Any]) -> None:
        missing = [
            arg.name
            for arg in self._inputs_meta
            if arg.name not in feed and not arg.type.startswith("optional")
        ]
        if missing:
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({list(feed)})."
            ) from None

    def _run_error(self, error: ort.OrtError, feed: Mapping[str, Any]) -> Exception:
        self._check_complete(feed)
        return official(error)


def _is_same_file(first: str | None, second: str | None) -> bool:
    with suppress(OSError):
        return bool(first and second and os.path.samefile(first, second))
    return False
