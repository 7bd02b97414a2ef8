"""A loaded model: the runtime's session, and the facts that running it needs."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

from ort_cffi.errors import ProviderError
from ort_cffi.hardware import CPU_PROVIDER, Device, Memory, host, memory_at
from ort_cffi.loading import describe
from ort_cffi.loading.zipmap import ZipMap
from ort_cffi.metadata import FrozenDict, PlacedNode
from ort_cffi.native import Handle, check, ffi, lib
from ort_cffi.native.environment import settings
from ort_cffi.types import OptionalType, Type

# Operators that draw random numbers, or whose kernels come from someone else's library.
_STATEFUL = ("Random", "Bernoulli", "Multinomial", "Dropout", "Sampling")
_BUILT_IN_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")


class Model:
    def __init__(
        self,
        handle: Handle,
        providers: tuple[str, ...],
        recipe: Mapping[str, Any],
        zip_maps: Mapping[str, ZipMap],
        hidden: Collection[str],
    ) -> None:
        self.handle = handle
        self.zip_maps = zip_maps
        # The runtime's side of a Python operator does not keep its function alive.
        self.operators = recipe.get("operators", ())
        self.profiling = bool(recipe.get("profile"))
        self.profile_folder: object = None  # A temporary one, which goes with the model.
        self._logs_runs = self.profiling or (
            recipe.get("log_level", settings["log_level"]) in ("verbose", "info")
        )

        session = handle.pointer
        every_output = describe.value_infos(session, "Output")
        self.inputs = describe.value_infos(session, "Input")
        self.outputs = tuple(info for info in every_output if info.name not in hidden)
        self.overridable_initializers = describe.value_infos(session, "OverridableInitializer")
        self.metadata = describe.metadata(session)
        self.providers = providers
        if "policy" in recipe:
            chosen = [name for name in describe.placement(session) if name != CPU_PROVIDER]
            self.providers = (*chosen, CPU_PROVIDER)

        feedable = self.inputs + self.overridable_initializers
        self.input_types: dict[str, Type] = {info.name: info.type for info in feedable}
        self.output_types: dict[str, Type] = {info.name: info.type for info in self.outputs}
        self.fetchable_types: dict[str, Type] = {info.name: info.type for info in every_output}
        self.optional = {
            name for name, kind in self.input_types.items() if isinstance(kind, OptionalType)
        }
        self.required = [info.name for info in self.inputs if info.name not in self.optional]
        self.input_names = [info.name for info in self.inputs]
        # Sets of outputs whose shapes have turned out not to follow from the inputs' shapes.
        self.lost_bets: set[tuple[str, ...]] = set()
        self.cpu_only = self.providers == (CPU_PROVIDER,)

    @cached_property
    def placement(self) -> FrozenDict[str, tuple[PlacedNode, ...]]:
        placed = dict.fromkeys(self.providers, ()) | describe.placement(self.handle.pointer)
        return FrozenDict((provider, tuple(nodes)) for provider, nodes in placed.items())

    def can_reach(self, memory: Memory) -> bool:
        """Without a device's provider, the runtime would read its memory as the host's."""
        return memory.on_host or memory.device.provider in self.providers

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

    @cached_property
    def _is_pure(self) -> bool:
        nodes = [node for nodes in self.placement.values() for node in nodes]
        return (
            bool(nodes)
            and not self.operators
            and all(
                domain in _BUILT_IN_DOMAINS and not any(word in operator for word in _STATEFUL)
                for operator, domain in {(node.operator, node.domain) for node in nodes}
            )
        )

    def is_repeatable(self) -> bool:
        """Whether a run can be abandoned and made again without anyone being able to tell."""
        return not self._logs_runs and self._is_pure
