"""A loaded model: the runtime's session, and the facts that running it needs."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from ort_cffi.errors import ProviderError
from ort_cffi.hardware.devices import CPU_PROVIDER, CUDA_PROVIDER, Device
from ort_cffi.hardware.memory import Memory, host, memory_at
from ort_cffi.loading import describe
from ort_cffi.loading.options import SCALARS_TAKE_ANY_SHAPE
from ort_cffi.loading.providers import OptionValue, as_setting, capturing_provider, uses_cuda
from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.model.operators import LEAVE_INPUTS_ALONE, REPEATABLE
from ort_cffi.native import Handle, c, check, fetch, ffi, lib, quirks, runtime, text_array
from ort_cffi.native.environment import settings
from ort_cffi.types.arguments import as_dict
from ort_cffi.types.dtypes import STRING
from ort_cffi.types.metadata import FrozenDict, PlacedNode
from ort_cffi.types.value_types import (
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    ValueInfo,
    present,
    scalars_as_any_shape,
)
from ort_cffi.values.frames import Orders

if TYPE_CHECKING:
    from ort_cffi.loading.saving import TemporaryProfile
    from ort_cffi.model.proto import ModelProto


class LoadedModel:
    def __init__(
        self,
        handle: Handle[c.OrtSession],
        providers: tuple[str, ...],
        threads: int,
        draft: Draft,
    ) -> None:
        options, zip_maps = draft.options, draft.zip_maps
        self.handle = handle
        self.zip_maps = zip_maps
        self.threads = threads
        self.last_position = options.last_position
        self._encoded_outline = draft.outline
        self.is_parallel = options.execution_mode == "parallel"
        # The runtime's side of a Python operator does not keep its function alive.
        self.operators = options.operators
        self.profiling = bool(options.profile)
        self.temporary_profile: TemporaryProfile | None = None
        log_level = options.log_level or settings["log_level"]
        self._logs_runs = self.profiling or log_level in ("verbose", "info")

        session = handle.pointer
        every_output = describe.value_infos(session, "Output")
        self.inputs = describe.value_infos(session, "Input")
        self.outputs = tuple(
            ValueInfo(info.name, zip_maps[info.name].type) if info.name in zip_maps else info
            for info in every_output
            if info.name not in draft.hidden
        )
        self.overridable_initializers = describe.value_infos(session, "OverridableInitializer")
        self.metadata = describe.metadata(session)

        feedable = self.inputs + self.overridable_initializers
        self.input_types: dict[str, Type] = {info.name: info.type for info in feedable}
        if SCALARS_TAKE_ANY_SHAPE in options.config:
            self.input_types = {info.name: scalars_as_any_shape(info.type) for info in feedable}
        self.output_types: dict[str, Type] = {info.name: info.type for info in self.outputs}
        # As the runtime has them: with the hidden ones, and with scores for each ZipMap.
        self.fetchable_types: dict[str, Type] = {info.name: info.type for info in every_output}
        self.optional = {
            name for name, kind in self.input_types.items() if isinstance(kind, OptionalType)
        }
        self.required = [info.name for info in self.inputs if info.name not in self.optional]
        self.input_names = [info.name for info in self.inputs]
        self.column_orders: Orders = {}
        self.providers = providers
        if options.policy:
            chosen = dict.fromkeys([*describe.placement(session), *self._providers_at_the_edges()])
            self.providers = (*(name for name in chosen if name != CPU_PROVIDER), CPU_PROVIDER)
        self.cpu_only = self.providers == (CPU_PROVIDER,)
        self.capturing_provider = capturing_provider(
            options.providers, self.providers, options.config
        )

    @cached_property
    def outline(self) -> ModelProto | None:
        """The model without its large tensors' data, or None for ORT format. Do not change it.

        It is as `initializers=`, `outputs=`, `last_position=` and `expose=` left it, and unoptimised.
        """
        from ort_cffi.model.proto import ModelProto

        encoded = self._encoded_outline
        return None if encoded is None else ModelProto.FromString(encoded)

    @cached_property
    def placement(self) -> FrozenDict[str, tuple[PlacedNode, ...]]:
        placed = dict.fromkeys(self.providers, ()) | describe.placement(self.handle.pointer)
        return FrozenDict((provider, tuple(nodes)) for provider, nodes in placed.items())

    def whole_placement(self) -> FrozenDict[str, tuple[PlacedNode, ...]]:
        """The placement, or an error if the runtime's record is incomplete."""
        if not self.cpu_only and not quirks.records_every_provider(runtime().version):
            for name in self._providers_at_the_edges() - {CPU_PROVIDER}:
                if not self.placement.get(name):
                    raise ProviderError(
                        f"This runtime does not record the nodes of {name}. 1.32 does."
                    )
        return self.placement

    def _providers_at_the_edges(self) -> set[str]:
        devices = self.devices("Inputs").values(), self.devices("Outputs").values()
        return {device.provider for side in devices for device in side}

    def can_reach(self, memory: Memory) -> bool:
        """Without a device's provider, the runtime would read its memory as the host's."""
        if memory.on_host or memory.device.provider in self.providers:
            return True
        return memory.device.provider == CUDA_PROVIDER and uses_cuda(self.providers)

    def devices(self, side: Literal["Inputs", "Outputs"]) -> dict[str, Device]:
        """Whose memory each input or output is in. That is the CPU's if no device claims it."""
        names = self.input_names if side == "Inputs" else list(self.fetchable_types)
        infos = ffi.new("OrtMemoryInfo *[]", len(names))
        check(
            getattr(lib, f"SessionGetMemoryInfoFor{side}")(self.handle.pointer, infos, len(infos))
        )
        devices = dict.fromkeys(names, host().device)
        for name, info in zip(names, infos, strict=True):
            with suppress(ProviderError):
                devices[name] = memory_at(info).device if info else devices[name]
        return devices

    def set_provider_options(self, options: Mapping[str, OptionValue]) -> None:
        texts = as_dict("set_provider_options()", options, as_setting)
        pairs = text_array(texts), text_array(texts.values()), len(texts)
        check(lib.SetEpDynamicOptions(self.handle.pointer, *pairs), ProviderError)

    def profiling_start_ns(self) -> int:
        return fetch(lib.SessionGetProfilingStartTimeNs, self.handle.pointer)

    def is_repeatable(self) -> bool:
        """Whether a short run can be abandoned and made again without anyone being able to tell."""
        return not self._logs_runs and self._uses_only(REPEATABLE)

    def may_empty(self, name: str) -> bool:
        """Whether a run may take the contents of an input, as Loop does with sequences and strings."""
        value = present(self.input_types[name])
        holds_strings = isinstance(value, TensorType) and value.dtype is STRING
        has_contents = holds_strings or isinstance(value, SequenceType)
        return has_contents and not self._uses_only(LEAVE_INPUTS_ALONE)

    def _uses_only(self, allowed: set[tuple[str, str]]) -> bool:
        """An operator that we have not heard of gets the safe treatment."""
        return self._operators_in_use is not None and self._operators_in_use <= allowed

    @cached_property
    def _operators_in_use(self) -> set[tuple[str, str]] | None:
        """The domain and name of each, in subgraphs too, or None if there is no telling."""
        nodes = [node for nodes in self.placement.values() for node in nodes]
        # The runtime records no nodes in ORT format, and a custom operator can take any name.
        if not nodes or self.operators or not self.cpu_only:
            return None
        return {(node.domain, node.operator) for node in nodes}
