"""The official package's records of models, devices and memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import ort_cffi as ort
from ort_cffi.compat.enums import (
    OrtAllocatorType,
    OrtDeviceMemoryType,
    OrtHardwareDeviceType,
    OrtMemType,
)
from ort_cffi.types.dtypes import ELEMENTS, DType
from ort_cffi.types.value_types import Type

_ONNX_NAMES = {element.name: element.onnx_name for element in ELEMENTS}


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    _dims: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        return list(self._dims)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


def node_arg(info: ort.ValueInfo) -> NodeArg:
    pairs = zip(info.shape or (), info.dim_names or (), strict=True)
    dims = tuple(name if size is None else size for size, name in pairs)
    return NodeArg(info.name, type_text(info.type), dims)


def type_text(declared: Type) -> str:
    match declared:
        case ort.SparseType(dtype):
            return f"sparse_tensor({_element_text(dtype)})"
        case ort.TensorType(dtype):
            return f"tensor({_element_text(dtype)})"
        case ort.SequenceType(element):
            return f"seq({type_text(element)})"
        case ort.OptionalType(element):
            return f"optional({type_text(element)})"
        case ort.MapType(key, value):
            return f"map({_element_text(key)},{type_text(value)})"
    return "opaque"


def _element_text(dtype: DType | None) -> str:
    return "undefined" if dtype is None else _ONNX_NAMES[dtype.name]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def model_metadata(found: ort.Metadata) -> ModelMetadata:
    names = found.producer, found.graph_name, found.domain
    texts = found.description, found.graph_description
    return ModelMetadata(*names, *texts, found.version, dict(found.custom))


@dataclass(frozen=True)
class OrtEpAssignedNode:
    name: str
    op_type: str
    domain: str


@dataclass(frozen=True)
class OrtEpAssignedSubgraph:
    ep_name: str
    _nodes: tuple[ort.PlacedNode, ...]

    def get_nodes(self) -> list[OrtEpAssignedNode]:
        return [OrtEpAssignedNode(*node) for node in self._nodes]


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType
    vendor: str
    vendor_id: int
    device_id: int
    metadata: Mapping[str, str]


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT
    device_vendor_id: int = 0
    _device: ort.Device | None = field(default=None, repr=False)


def memory_info(device: ort.Device) -> OrtMemoryInfo:
    name = device.provider.removesuffix("ExecutionProvider").capitalize()
    kinds = OrtAllocatorType.ORT_DEVICE_ALLOCATOR, device.index, OrtMemType.DEFAULT
    vendor_id = 0 if name == "Cpu" else device.vendor_id
    return OrtMemoryInfo(name, *kinds, device_vendor_id=vendor_id, _device=device)


class OrtEpDevice:
    def __init__(self, device: ort.Device) -> None:
        self._device = device
        self.ep_name, self.ep_vendor = device.provider, device.provider_vendor
        self.ep_metadata = dict(device.metadata)
        self.ep_options: dict[str, str] = {}
        kind = OrtHardwareDeviceType[device.type.upper()]
        self.device = OrtHardwareDevice(
            kind, device.vendor, device.vendor_id, device.id, self.ep_metadata
        )

    def memory_info(self, memory_type: OrtDeviceMemoryType, /) -> OrtMemoryInfo | None:
        return memory_info(self._device) if memory_type == OrtDeviceMemoryType.DEFAULT else None


class OrtArenaCfg:
    """Accepted, for `create_and_register_allocator`. The shared arena has the default settings."""

    max_mem = 0
    arena_extend_strategy = initial_chunk_size_bytes = max_dead_bytes_per_chunk = -1
    initial_growth_chunk_size_bytes = max_power_of_two_extend_bytes = -1

    def __init__(self, *settings: int | Mapping[str, int]) -> None:
        names = (
            "max_mem",
            "arena_extend_strategy",
            "initial_chunk_size_bytes",
            "max_dead_bytes_per_chunk",
        )
        by_name = (
            settings[0]
            if settings and isinstance(settings[0], Mapping)
            else zip(names, settings, strict=False)
        )
        vars(self).update(by_name)
