"""A loaded model: the runtime's session, and the facts that running it needs."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

from ort_cffi.errors import ProviderError
from ort_cffi.hardware.devices import CPU_PROVIDER, Device, Memory, host, memory_at
from ort_cffi.loading import describe
from ort_cffi.loading.providers import OptionValue, option_text
from ort_cffi.loading.rewrites.zip_maps import ZipMap
from ort_cffi.native import Handle, check, fetch, ffi, lib, text_array
from ort_cffi.native.cores import usable_cores
from ort_cffi.native.environment import runtime_is_at_least, settings
from ort_cffi.types.dtypes import STRING
from ort_cffi.types.metadata import FrozenDict, PlacedNode
from ort_cffi.types.value_types import OptionalType, SequenceType, Type, ValueInfo, present

# Parts of the names of operators.
_STATEFUL = "Random|Bernoulli|Multinomial|Dropout|Sampling"
_WITH_SUBGRAPHS = "Loop|Scan|If|Search"
_SIZED_BY_DATA = (
    f"{_WITH_SUBGRAPHS}|Sequence|Range|ConstantOfShape|Expand|Tile|Resize|Upsample|Pad|OneHot"
    "|Window|DFT|STFT|Mel|Unpool|Col2Im|Grid|Crop|Roi|Decoder|Regex|NonZero|Compress|Unique"
    "|Slice|Split|TopK|NonMax"
)
_BUILT_IN_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")


class LoadedModel:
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
        self.threads: int = recipe.get("threads") or settings["threads"] or usable_cores()
        self.is_parallel = recipe.get("execution_mode") == "parallel"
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
        self.outputs = tuple(
            ValueInfo(info.name, zip_maps[info.name].type) if info.name in zip_maps else info
            for info in every_output
            if info.name not in hidden
        )
        self.overridable_initializers = describe.value_infos(session, "OverridableInitializer")
        self.metadata = describe.metadata(session)

        feedable = self.inputs + self.overridable_initializers
        self.input_types: dict[str, Type] = {info.name: info.type for info in feedable}
        self.output_types: dict[str, Type] = {info.name: info.type for info in self.outputs}
        # As the runtime has them: with the hidden ones, and with scores for each ZipMap.
        self.fetchable_types: dict[str, Type] = {info.name: info.type for info in every_output}
        self.optional = {
            name for name, kind in self.input_types.items() if isinstance(kind, OptionalType)
        }
        self.required = [info.name for info in self.inputs if info.name not in self.optional]
        self.input_names = [info.name for info in self.inputs]
        # Sets of outputs whose shapes have turned out not to follow from the inputs' shapes.
        self.lost_bets: set[tuple[str, ...]] = set()
        self.providers = providers
        if "policy" in recipe:
            chosen = dict.fromkeys([*describe.placement(session), *self._providers_at_the_edges()])
            self.providers = (*(name for name in chosen if name != CPU_PROVIDER), CPU_PROVIDER)
        self.cpu_only = self.providers == (CPU_PROVIDER,)

    @cached_property
    def placement(self) -> FrozenDict[str, tuple[PlacedNode, ...]]:
        placed = dict.fromkeys(self.providers, ()) | describe.placement(self.handle.pointer)
        return FrozenDict((provider, tuple(nodes)) for provider, nodes in placed.items())

    def whole_placement(self) -> FrozenDict[str, tuple[PlacedNode, ...]]:
        """Runtime 1.24 leaves some providers' nodes out of its record."""
        if not self.cpu_only and not runtime_is_at_least(32):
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

    def set_provider_options(self, options: Mapping[str, OptionValue]) -> None:
        pairs = text_array(options), text_array(map(option_text, options.values())), len(options)
        check(lib.SetEpDynamicOptions(self.handle.pointer, *pairs), ProviderError)

    def profiling_start_ns(self) -> int:
        return int(fetch(lib.SessionGetProfilingStartTimeNs, self.handle.pointer))

    def is_repeatable(self) -> bool:
        """Whether a run can be abandoned and made again without anyone being able to tell."""
        is_unseen = not self._logs_runs and self._lacks(_STATEFUL)
        return is_unseen and not any(map(self.may_empty, self.input_types))

    def has_steady_cost(self) -> bool:
        """Whether the inputs' shapes alone decide how long a run takes."""
        return self._lacks(_SIZED_BY_DATA)

    def may_empty(self, name: str) -> bool:
        """Whether a run may take the contents of an input, as Loop does with sequences and strings."""
        declared: Any = present(self.input_types[name])
        is_movable = type(declared) is SequenceType or getattr(declared, "dtype", None) is STRING
        return is_movable and not self._lacks(_WITH_SUBGRAPHS)

    def _lacks(self, operators: str) -> bool:
        """False also if there is no telling what the model's operators do."""
        known = self._operator_names
        return bool(known) and not re.search(operators, known)

    @cached_property
    def _operator_names(self) -> str:
        nodes = {node[1:] for nodes in self.placement.values() for node in nodes}
        is_built_in = not self.operators and all(domain in _BUILT_IN_DOMAINS for _, domain in nodes)
        return " ".join(operator for operator, _ in nodes) if is_built_in and self.cpu_only else ""
