"""The official package's enumerations, with the C API's values."""

from enum import Enum, IntEnum


class _Enum(IntEnum):
    """Prints as the official ones do: "ExecutionMode.ORT_PARALLEL", and not "1"."""

    __str__ = Enum.__str__


class GraphOptimizationLevel(_Enum):
    """How much the runtime rewrites a graph as it loads it."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(_Enum):
    """Whether a graph's independent branches run one by one, or at the same time."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(_Enum):
    """The order in which nodes run. Here it has no effect, as the C API cannot set it."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtExecutionProviderDevicePolicy(_Enum):
    """A rule by which the runtime chooses providers."""

    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


class OrtHardwareDeviceType(_Enum):
    """The kind of a piece of hardware."""

    CPU = 0
    GPU = 1
    NPU = 2


class OrtMemoryInfoDeviceType(_Enum):
    """The kind of device that memory is on."""

    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtAllocatorType(_Enum):
    """Whether memory comes straight from a device, or through an arena."""

    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(_Enum):
    """Whether a provider's memory is its device's, or the CPU's for inputs or outputs."""

    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtDeviceMemoryType(_Enum):
    """Whether the host can reach a device's memory."""

    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtCompileApiFlags(_Enum):
    """What `ModelCompiler` treats as an error. Combine them with `|`."""

    NONE = 0
    ERROR_IF_NO_NODES_COMPILED = 1
    ERROR_IF_OUTPUT_FILE_EXISTS = 2


class OrtDeviceVendorId(IntEnum):
    """The PCI identifiers of the makers of devices."""

    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086
