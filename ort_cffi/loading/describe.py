"""What a session of the runtime says about its model."""

from typing import Literal

from ort_cffi.errors import OrtError
from ort_cffi.native import (
    c,
    create,
    decode,
    encode,
    fetch,
    fetch_array,
    fetch_text,
    ffi,
    lib,
    runtime,
)
from ort_cffi.native.environment import free, take_text
from ort_cffi.types.metadata import FrozenDict, Metadata, PlacedNode
from ort_cffi.types.value_types import ANY_TENSOR, Type, ValueInfo
from ort_cffi.values.type_info import type_from_info

type Role = Literal["Input", "Output", "OverridableInitializer"]


def value_infos(session: c.OrtSession, role: Role) -> tuple[ValueInfo, ...]:
    count, name, type_info = (
        getattr(lib, f"SessionGet{role}{part}") for part in ("Count", "Name", "TypeInfo")
    )

    def type_at(index: int) -> Type:
        try:
            return type_from_info(create(type_info, session, index))
        except OrtError:  # A type that the runtime loads, but its C API cannot describe.
            return ANY_TENSOR

    indices = range(fetch(count, session))
    return tuple(ValueInfo(fetch_text(name, session, index), type_at(index)) for index in indices)


def metadata(session: c.OrtSession) -> Metadata:
    handle = create(lib.SessionGetModelMetadata, session)
    found, allocator = handle.pointer, runtime().allocator
    array, count = fetch_array(lib.ModelMetadataGetCustomMetadataMapKeys, found, allocator)
    keys = sorted(take_text(array[index]) for index in range(count))
    free(array)
    lookup = lib.ModelMetadataLookupCustomMetadataMap
    values = (fetch(lookup, found, allocator, encode(key)) for key in keys)
    return Metadata(
        producer=fetch_text(lib.ModelMetadataGetProducerName, found),
        graph_name=fetch_text(lib.ModelMetadataGetGraphName, found),
        domain=fetch_text(lib.ModelMetadataGetDomain, found),
        description=fetch_text(lib.ModelMetadataGetDescription, found),
        graph_description=fetch_text(lib.ModelMetadataGetGraphDescription, found),
        version=fetch(lib.ModelMetadataGetVersion, found),
        custom=FrozenDict(
            (key, take_text(value)) for key, value in zip(keys, values, strict=True) if value
        ),
    )


def placement(session: c.OrtSession) -> dict[str, list[PlacedNode]]:
    """The nodes of each provider that has any. The runtime records none for ORT format."""
    placed: dict[str, list[PlacedNode]] = {}
    for provider, nodes in assigned_parts(session):
        placed.setdefault(provider, []).extend(nodes)
    return placed


def assigned_parts(session: c.OrtSession) -> list[tuple[str, list[PlacedNode]]]:
    """The provider and the nodes of each part that the runtime has divided the model into."""
    getters = (
        lib.EpAssignedNode_GetName,
        lib.EpAssignedNode_GetOperatorType,
        lib.EpAssignedNode_GetDomain,
    )
    parts = []
    for part in _unpack(*fetch_array(lib.Session_GetEpGraphAssignmentInfo, session)):
        nodes = _unpack(*fetch_array(lib.EpAssignedSubgraph_GetNodes, part))
        placed = [PlacedNode(*(decode(fetch(get, node)) for get in getters)) for node in nodes]
        parts.append((decode(fetch(lib.EpAssignedSubgraph_GetEpName, part)), placed))
    return parts


def _unpack[T](array: c.Pointer[T], count: int) -> list[T]:
    return ffi.unpack(array, count) if count else []
