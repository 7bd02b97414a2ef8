"""Models and devices, as `ort-inspect` reports them."""

import dataclasses
from collections.abc import Iterable

import ort_cffi as ort
from ort_cffi.native import runtime
from ort_cffi.types.dtypes import dtype_name
from ort_cffi.types.text_tables import Table

type Json = dict[str, object]


def model_json(info: ort.ModelInfo) -> Json:
    """A model's inputs, outputs, metadata, opsets and size."""
    return {
        "inputs": list(map(_value_json, info.inputs)),
        "outputs": list(map(_value_json, info.outputs)),
        "overridable_initializers": list(map(_value_json, info.overridable_initializers)),
        "metadata": dataclasses.asdict(info.metadata),
        "opsets": info.opsets,
        "parameters": info.parameters,
        "weight_bytes": info.weight_bytes,
        "operators": info.operators,
    }


def node_table(nodes: Iterable[ort.Node]) -> Table:
    """A row for each node. The names of its values come last, because they can be very long."""
    rows = []
    for node in nodes:
        operator = f"{node.domain}.{node.operator}" if node.domain else node.operator
        flow = f"{', '.join(node.inputs + node.captured)} -> {', '.join(node.outputs)}"
        rows.append([operator, node.name, flow.lstrip()])
    return Table("Nodes (operator, name, inputs -> outputs)", rows)


def devices_json() -> Json:
    """The library in use and every device, under the keys "runtime" and "devices"."""
    return {
        "runtime": {"version": ort.runtime_version(), **runtime().choice._asdict()},
        "devices": list(map(dataclasses.asdict, ort.devices())),
    }


def runtime_table() -> Table:
    """Which of the runtime's libraries is in use, and why."""
    library = runtime().choice
    rows = [["library", library.path], ["why", library.reason]]
    return Table("Runtime", rows + [["passed over", note] for note in library.passed_over])


def device_table() -> Table:
    """A row for each device, and for each provider that lists none."""
    devices = ort.devices()
    rows = list(map(_device_row, devices))
    with_devices = {device.provider for device in devices}
    for provider in ort.available_providers():
        if provider not in with_devices:
            rows.append([provider, "", "", "(lists no devices)"])
    return Table(f"Devices of ONNX Runtime {ort.runtime_version()}", rows)


def _value_json(info: ort.ValueInfo) -> Json:
    return {
        "name": info.name,
        "type": str(info.type),
        "dtype": None if info.dtype is None else dtype_name(info.dtype),
        "shape": info.shape,
        "dim_names": info.dim_names,
    }


def _device_row(device: ort.Device) -> list[str]:
    hardware = f"{device.vendor} {device.id:#x}".strip()
    metadata = ", ".join(f"{key}={value}" for key, value in device.metadata.items())
    return [device.provider, device.type, hardware, metadata]
