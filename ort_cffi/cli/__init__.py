"""`ort-inspect`: describe ONNX models, and try them out."""

import argparse
import dataclasses
import json
import os
import sys
from collections.abc import Sequence
from typing import Any

import ort_cffi as ort
from ort_cffi.cli.arguments import parse
from ort_cffi.cli.samples import Sampler
from ort_cffi.errors import printable
from ort_cffi.onnx_format.model_file import ModelFile
from ort_cffi.types.display import Table, as_text, tables
from ort_cffi.types.dtypes import dtype_name


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = _report(arguments)
        sys.stdout.flush()
    except ort.OrtError as error:
        status = _complain(error)
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:  # As after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    return status


def _report(arguments: argparse.Namespace) -> int:
    for path in arguments.plugin:
        ort.register_provider(os.path.basename(path), path)
    found = {"devices": list(map(dataclasses.asdict, ort.devices()))} if arguments.devices else {}
    if arguments.devices and not arguments.json:
        print(as_text(_device_table()), end="\n\n" if arguments.models else "\n")
    elif arguments.devices and not arguments.models:
        print(json.dumps(found, indent=2))

    status = 0
    for path in arguments.models:
        try:
            model = (
                path if os.path.isfile(path) else ModelFile(path).data
            )  # A pipe reads only once.
            if arguments.json:
                report = _as_json(model, path, arguments) | found
                print(json.dumps(report, indent=2 if len(arguments.models) == 1 else None))
            else:
                _print_text(model, path, arguments)
        except ort.OrtError as error:
            status = _complain(error)
    return status


def _complain(error: ort.OrtError) -> int:
    sys.stdout.flush()
    print(f"ort-inspect: {printable(' '.join(str(error).splitlines()))}", file=sys.stderr)
    return 1


def _print_text(model: str | bytes, path: str, arguments: argparse.Namespace) -> None:
    info = ort.inspect_model(model)
    sampler = Sampler(info.inputs, arguments.dim, arguments.shape, arguments.value)
    print(printable(path), *map(as_text, tables(info)), sep="\n\n", end="\n\n")
    if arguments.run:
        from ort_cffi.cli.trial import trial_tables, try_out

        print(
            *map(as_text, trial_tables(try_out(model, path, sampler, arguments))),
            sep="\n\n",
            end="\n\n",
        )
    else:
        print(sampler.program(path), end="\n\n")


def _as_json(model: str | bytes, path: str, arguments: argparse.Namespace) -> dict[str, Any]:
    info = ort.inspect_model(model)
    report = {
        "model": path,
        "inputs": list(map(_value_json, info.inputs)),
        "outputs": list(map(_value_json, info.outputs)),
        "overridable_initializers": list(map(_value_json, info.overridable_initializers)),
        "metadata": dataclasses.asdict(info.metadata),
        "opsets": info.opsets,
    }
    if arguments.run:
        from ort_cffi.cli.trial import try_out

        sampler = Sampler(info.inputs, arguments.dim, arguments.shape, arguments.value)
        report["run"] = try_out(model, path, sampler, arguments)
    return report


def _value_json(info: ort.ValueInfo) -> dict[str, Any]:
    return {
        "name": info.name,
        "type": str(info.type),
        "dtype": None if info.dtype is None else dtype_name(info.dtype),
        "shape": info.shape,
        "dim_names": info.dim_names,
    }


def _device_table() -> Table:
    rows = [
        [device.provider, device.type, f"{device.vendor} {device.id:#x}".strip(), _pairs(device)]
        for device in ort.devices()
    ]
    listed = {device.provider for device in ort.devices()}
    rows += [
        [name, "", "", "(lists no devices)"]
        for name in ort.available_providers()
        if name not in listed
    ]
    return Table(f"Devices of ONNX Runtime {ort.runtime_version()}", rows)


def _pairs(device: ort.Device) -> str:
    return ", ".join(f"{key}={value}" for key, value in device.metadata.items())
