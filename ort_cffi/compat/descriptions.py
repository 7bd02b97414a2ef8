"""The official package's records of models, devices and memory."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

import ort_cffi as ort
from ort_cffi.compat.enums import (
    OrtAllocatorType,
    OrtDeviceMemoryType,
    OrtHardwareDeviceType,
    OrtMemType,
)
from ort_cffi.errors import unknown
from ort_cffi.types.dtypes import ELEMENTS, DType
from ort_cffi.types.value_types import Type

_ONNX_NAMES = {element.name: element.onnx_name for element in ELEMENTS}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output of a model. `type` is text, such as "tensor(float)"."""

    name: str
    type: str
    _dims: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        """A size, a name or None for each dimension. It is empty if the rank is unknown."""
        return list(self._dims)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


def node_arg(info: ort.ValueInfo) -> NodeArg:
    """The official form of an input or an output."""
    pairs = zip(info.shape or (), info.dim_names or (), strict=True)
    dims = tuple(name if size is None else size for size, name in pairs)
    return NodeArg(info.name, type_text(info.type), dims)


def type_text(declared: Type) -> str:
    """A type as ONNX writes it, such as "seq(tensor(float))"."""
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
    """What a model says about itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def model_metadata(found: ort.Metadata) -> ModelMetadata:
    """The official form of a model's metadata."""
    return ModelMetadata(
        producer_name=found.producer,
        graph_name=found.graph_name,
        domain=found.domain,
        description=found.description,
        graph_description=found.graph_description,
        version=found.version,
        custom_metadata_map=dict(found.custom),
    )


@dataclass(frozen=True)
class OrtEpAssignedNode:
    """A node that was given to a provider."""

    name: str
    op_type: str
    domain: str


@dataclass(frozen=True)
class OrtEpAssignedSubgraph:
    """Nodes that a provider took as one part. The CPU's takes each node by itself."""

    ep_name: str
    _nodes: tuple[ort.PlacedNode, ...]

    def get_nodes(self) -> list[OrtEpAssignedNode]:
        """The nodes."""
        return [OrtEpAssignedNode(node.name, node.operator, node.domain) for node in self._nodes]


@dataclass(frozen=True)
class OrtHardwareDevice:
    """A CPU, a GPU or an NPU, whichever provider drives it."""

    type: OrtHardwareDeviceType
    vendor: str
    vendor_id: int
    device_id: int
    metadata: Mapping[str, str]


@dataclass(frozen=True)
class OrtMemoryInfo:
    """Where memory is, and how it is allocated. There is no `create_v2` here."""

    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT
    device_vendor_id: int = 0
    native: ort.Device | None = field(default=None, repr=False)


def memory_info(device: ort.Device) -> OrtMemoryInfo:
    """The official description of a device's ordinary memory."""
    name = device.provider.removesuffix("ExecutionProvider").capitalize()
    return OrtMemoryInfo(
        name=name,
        allocator_type=OrtAllocatorType.ORT_DEVICE_ALLOCATOR,
        device_id=device.index,
        mem_type=OrtMemType.DEFAULT,
        device_vendor_id=0 if name == "Cpu" else device.vendor_id,
        native=device,
    )


class OrtEpDevice:
    """A device together with a provider that can drive it.

    Unlike the official one's, `ep_options` does not hold the provider's defaults.
    """

    def __init__(self, device: ort.Device) -> None:
        self.native = device
        self.ep_name = device.provider
        self.ep_vendor = device.provider_vendor
        self.ep_metadata = dict(device.metadata)
        self.ep_options: dict[str, str] = {}
        kind = OrtHardwareDeviceType[device.type.upper()]
        self.device = OrtHardwareDevice(
            kind, device.vendor, device.vendor_id, device.id, self.ep_metadata
        )

    def memory_info(self, memory_type: OrtDeviceMemoryType, /) -> OrtMemoryInfo | None:
        """The device's own memory. For `HOST_ACCESSIBLE`, this always gives None."""
        if memory_type == OrtDeviceMemoryType.DEFAULT:
            return memory_info(self.native)
        return None


@dataclass(slots=True)
class OrtArenaCfg:
    """An arena's settings: a dict of them, or the first four in order. -1 stands for a default."""

    max_mem: int | Mapping[str, int] = 0
    arena_extend_strategy: int = -1
    initial_chunk_size_bytes: int = -1
    max_dead_bytes_per_chunk: int = -1
    initial_growth_chunk_size_bytes: int = -1
    max_power_of_two_extend_bytes: int = -1

    def __post_init__(self) -> None:
        if isinstance(first := self.max_mem, Mapping):
            self.max_mem = 0
            for key, value in first.items():
                if key not in (known := asdict(self)):
                    raise RuntimeError(unknown("arena setting", key, known))
                setattr(self, key, value)
