"""Frozen data that describes models and values, and its display."""

import sys

from ort_cffi.types import metadata
from ort_cffi.types.value_types import (
    MapType as MapType,
    OpaqueType as OpaqueType,
    OptionalType as OptionalType,
    SequenceType as SequenceType,
    SparseType as SparseType,
    TensorType as TensorType,
    ValueInfo as ValueInfo,
)

# Sessions and outputs that were pickled by version 0.1.0 look for the classes above in this
# module, and for `FrozenDict` under this name.
sys.modules["ort_cffi.metadata"] = metadata
