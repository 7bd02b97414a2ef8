"""The official package's exceptions, one for each of the runtime's status codes."""

from collections.abc import Iterator
from contextlib import contextmanager

import ort_cffi as ort
from ort_cffi.errors import printable


class Fail(ort.OrtError): ...


class InvalidArgument(ort.OrtError): ...


class NoSuchFile(ort.OrtError): ...


class NoModel(ort.OrtError): ...


class EngineError(ort.OrtError): ...


class RuntimeException(ort.OrtError): ...


class InvalidProtobuf(ort.OrtError): ...


class ModelLoaded(ort.OrtError): ...


class NotImplemented(ort.OrtError): ...


class InvalidGraph(ort.OrtError): ...


class EPFail(ort.OrtError): ...


class ModelLoadCanceled(ort.OrtError): ...


class ModelRequiresCompilation(ort.OrtError): ...


class NotFound(ort.OrtError): ...


class DeviceReset(ort.OrtError): ...


# By status code, from 1.
_STATUSES = (
    (Fail, "FAIL"),
    (InvalidArgument, "INVALID_ARGUMENT"),
    (NoSuchFile, "NO_SUCHFILE"),
    (NoModel, "NO_MODEL"),
    (EngineError, "ENGINE_ERROR"),
    (RuntimeException, "RUNTIME_EXCEPTION"),
    (InvalidProtobuf, "INVALID_PROTOBUF"),
    (ModelLoaded, "MODEL_LOADED"),
    (NotImplemented, "NOT_IMPLEMENTED"),
    (InvalidGraph, "INVALID_GRAPH"),
    (EPFail, "EP_FAIL"),
    (ModelLoadCanceled, "MODEL_LOAD_CANCELED"),
    (ModelRequiresCompilation, "MODEL_REQUIRES_COMPILATION"),
    (NotFound, "NOT_FOUND"),
    (DeviceReset, "DEVICE_RESET"),
)
CODES = {kind: code for code, (kind, _) in enumerate(_STATUSES, 1)}


def official(error: ort.OrtError, usual: type[ort.OrtError] = Fail) -> ort.OrtError:
    """The official exception for one of ours. `usual` serves if the runtime was never asked."""
    if isinstance(error, ort.InputError):
        code = CODES[InvalidArgument]
    else:
        code = error.code if error.code in CODES.values() else CODES[usual]  # type: ignore[assignment]
    kind, name = _STATUSES[code - 1]
    # Programs search the runtime's own words, so those stay.
    words = "" if error.detail in str(error) else f"\n{printable(error.detail)}"
    return kind(f"[ONNXRuntimeError] : {code} : {name} : {error}{words}", code, error.detail)


@contextmanager
def as_runtime_error() -> Iterator[None]:
    """Outside loading and running, the official package raises `RuntimeError`."""
    try:
        yield
    except ort.OrtError as error:
        raise RuntimeError(str(error)) from error
