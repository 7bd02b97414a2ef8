"""What `ort-inspect` does with its arguments, and the status that it exits with."""

import io
import json
import os
import sys
from collections.abc import Iterable, Sequence

import ort_cffi as ort
from ort_cffi.cli.arguments import Arguments, parse
from ort_cffi.cli.reports import (
    Json,
    device_table,
    devices_json,
    model_json,
    node_table,
    runtime_table,
)
from ort_cffi.cli.samples import Sampler
from ort_cffi.cli.trial import try_out
from ort_cffi.debugging.tracing import Against
from ort_cffi.errors import listing, printable
from ort_cffi.model.model_file import ModelFile
from ort_cffi.types.display import contents_table, tables
from ort_cffi.types.text_tables import Table, as_text

_SUCCESS = 0
_FAILURE = 1
_INTERRUPTED = 130  # What a shell reports for a program that Ctrl-C has killed.


def main(argv: Sequence[str] | None = None) -> int:
    """Run `ort-inspect`.

    Args:
        argv: The arguments. By default, those of this process.

    Returns:
        The exit status: 0, or 1 if anything failed or a trace found a NaN or a difference beyond
        rounding, or 130 after Ctrl-C.
    """
    arguments = parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _report(arguments)
        sys.stdout.flush()
    except ort.OrtError as error:
        _complain(error)
        return _FAILURE
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would fail again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _FAILURE
    return status


def _report(arguments: Arguments) -> int:
    for path in arguments.plugin:
        ort.register_provider(os.path.basename(path), path)
    if arguments.devices:
        _print_devices(arguments)

    status = _SUCCESS
    print_model = _print_json if arguments.json else _print_text
    for path in arguments.models:
        try:
            trace = print_model(_rereadable(path), path, arguments)
            if trace is not None and _has_failed(trace, arguments):
                status = _FAILURE
        except ort.OrtError as error:
            _complain(error)
            status = _FAILURE
    return status


def _has_failed(trace: ort.Trace, arguments: Arguments) -> bool:
    """Rounding is no failure, unless the user has set a limit to it."""
    is_excused = trace.only_rounding and arguments.tolerance is None
    return bool(trace.first_nan or (trace.first_difference and not is_excused))


def _rereadable(path: str) -> str | bytes:
    """The path of a file, or the contents of a pipe, which can be read only once."""
    return path if os.path.isfile(path) else ModelFile(path).data


def _print_devices(arguments: Arguments) -> None:
    """In JSON, the devices are part of each model's report, if there are any models."""
    if not arguments.json:
        _print_tables([runtime_table()])
        print(as_text(device_table()), end="\n\n" if arguments.models else "\n")
    elif not arguments.models:
        print(json.dumps(devices_json(), indent=2))


def _print_text(model: str | bytes, path: str, arguments: Arguments) -> ort.Trace | None:
    info = ort.inspect_model(model)
    sampler = Sampler(model, info, arguments)
    print(printable(path), end="\n\n")
    _print_tables(
        [*tables(info), contents_table(info.parameters, info.weight_bytes, info.operators)]
    )
    if arguments.nodes:
        _print_tables([node_table(info.nodes)])
    if arguments.inputs and sampler.made_up:
        print(f"Made up, as the file lacks them: {listing(sampler.made_up)}.", end="\n\n")
    if arguments.run:
        _print_tables(try_out(model, path, sampler, arguments).tables())
    if arguments.traces:
        trace = _trace(model, path, sampler, arguments)
        print(trace.table(), end="\n\n")
        return trace
    if not arguments.run:
        print(sampler.program(path), end="\n\n")
    return None


def _print_tables(every: Iterable[Table]) -> None:
    for table in every:
        print(as_text(table), end="\n\n")


def _print_json(model: str | bytes, path: str, arguments: Arguments) -> ort.Trace | None:
    info = ort.inspect_model(model)
    report: Json = {"model": path, **model_json(info)}
    trace = None
    if arguments.nodes:
        report["nodes"] = [node._asdict() for node in info.nodes]
    if arguments.run or arguments.traces:
        sampler = Sampler(model, info, arguments)
        report["made_up_inputs"] = sampler.made_up
        if arguments.run:
            report["run"] = try_out(model, path, sampler, arguments).json()
        if arguments.traces:
            trace = _trace(model, path, sampler, arguments)
            report["trace"] = trace.to_dict()
    if arguments.devices:
        report |= devices_json()
    print(json.dumps(report, indent=2 if len(arguments.models) == 1 else None, allow_nan=False))
    return trace


def _trace(model: str | bytes, path: str, sampler: Sampler, arguments: Arguments) -> ort.Trace:
    against: Against | None = None
    if arguments.compares:
        other = model if arguments.against is None else _rereadable(arguments.against)
        against = (
            other,
            ort.SessionOptions(providers=arguments.against_provider or arguments.provider),
        )
    feed = sampler.feed()
    with sampler.running(path):
        return ort.trace(
            model,
            feed,
            against=against,
            tolerance=arguments.tolerance,
            providers=arguments.provider,
            threads=arguments.threads,
        )


def _complain(error: ort.OrtError) -> None:
    sys.stdout.flush()
    one_line = " ".join(str(error).splitlines())
    print(f"ort-inspect: {printable(one_line)}", file=sys.stderr)
