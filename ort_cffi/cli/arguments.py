"""The command line of `ort-inspect`."""

import argparse
from collections.abc import Callable, Sequence

from ort_cffi import __version__
from ort_cffi.types.arguments import as_amount, as_integer


class Arguments(argparse.Namespace):
    """The parsed command line. A flag that may be repeated gives a list."""

    models: list[str]
    json: bool
    devices: bool
    plugin: list[str]
    dim: list[tuple[str, int]]
    shape: list[tuple[str, tuple[int, ...]]]
    value: list[tuple[str, str]]
    inputs: str | None
    nodes: bool
    trace: bool
    against: str | None
    against_provider: list[str]
    tolerance: float | None
    run: bool
    runs: int | None
    threads: int | None
    provider: list[str]

    @property
    def compares(self) -> bool:
        return self.against is not None or bool(self.against_provider)

    @property
    def traces(self) -> bool:
        return self.trace or self.compares


def parse(argv: Sequence[str] | None) -> Arguments:
    """Parse the command line, or exit with a message that says what is wrong with it."""
    parser = _parser()
    arguments = parser.parse_intermixed_args(argv, Arguments())
    if not arguments.models and not arguments.devices:
        parser.error("give a MODEL, or --devices")
    needs_feed = arguments.run or arguments.traces
    if not needs_feed and (arguments.provider or arguments.threads or arguments.inputs):
        parser.error("--inputs, --provider and --threads go with --run, --trace or --against")
    if arguments.runs and not arguments.run:
        parser.error("--runs goes with --run")
    if arguments.tolerance is not None and not arguments.compares:
        parser.error("--tolerance goes with --against or --against-provider")
    return arguments


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ort-inspect", description="Describe, run, trace and compare ONNX models."
    )
    parser.add_argument("models", nargs="*", metavar="MODEL", help="an .onnx or .ort file")
    parser.add_argument(
        "--json", action="store_true", help="print JSON; a line each for several models"
    )
    parser.add_argument("--nodes", action="store_true", help="list the main graph's nodes")
    parser.add_argument("--devices", action="store_true", help="list the providers' devices")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    _add_repeatable(parser, "--plugin", "LIBRARY", "register a plugin provider")

    inputs = parser.add_argument_group(
        "inputs (made up as ones; a dynamic size is 1, or 224 in an image)"
    )
    inputs.add_argument("--inputs", metavar="FILE.npz", help="real inputs, saved with np.savez")
    _add_repeatable(inputs, "--dim", "NAME=SIZE", "size a named dimension", _pair(_size))
    _add_repeatable(inputs, "--shape", "INPUT=2,3", "give an input's whole shape", _pair(_shape))
    _add_repeatable(inputs, "--value", "INPUT=VALUE", "fill an input with this", _pair(str))

    trial = parser.add_argument_group("running")
    trial.add_argument("--run", action="store_true", help="run the model, and show where time goes")
    trial.add_argument("--runs", type=_count, metavar="N", help="default: as many as fit in 2 s")
    trial.add_argument("--threads", type=_count, metavar="N", help="default: the usable cores")
    _add_repeatable(trial, "--provider", "NAME", "use a provider; repeat in order of priority")

    tracing = parser.add_argument_group("tracing (exits with 1 on a NaN or a difference)")
    tracing.add_argument("--trace", action="store_true", help="show each value, and the first NaN")
    tracing.add_argument("--against", metavar="MODEL", help="compare each value with this model's")
    _add_repeatable(tracing, "--against-provider", "NAME", "compare with a run on this provider")
    tracing.add_argument(
        "--tolerance", type=_share, metavar="SHARE", help="relative; default: 1e-4 for float32"
    )
    return parser


def _add_repeatable(
    group: argparse._ActionsContainer,
    flag: str,
    metavar: str,
    text: str,
    convert: Callable[[str], object] = str,
) -> None:
    group.add_argument(flag, action="append", default=[], metavar=metavar, help=text, type=convert)


def _pair(convert: Callable[[str], object]) -> Callable[[str], tuple[str, object]]:
    """A parser of NAME=VALUE, which gives the value to `convert`."""

    def parse_pair(text: str) -> tuple[str, object]:
        name, equals, value = text.rpartition("=")
        if not equals:
            raise argparse.ArgumentTypeError(f"expected NAME=VALUE, but got {text!r}")
        return name, convert(value)

    return parse_pair


def _size(text: str, least: int = 0) -> int:
    try:
        return as_integer("A size", int(text), least)
    except ValueError:
        raise _not_a_number(text, least) from None


def _count(text: str) -> int:
    return _size(text, least=1)


def _share(text: str) -> float:
    try:
        return as_amount("A share", float(text))
    except ValueError:
        raise _not_a_number(text, 0) from None


def _not_a_number(text: str, least: int) -> Exception:
    return argparse.ArgumentTypeError(f"expected a number from {least} up, but got {text!r}")


def _shape(text: str) -> tuple[int, ...]:
    """Sizes with "," or "x" between them. A scalar has none."""
    sizes = text.replace("x", ",").split(",")
    return tuple(_size(size) for size in sizes if size)
