"""The official package's exceptions, one for each of the runtime's status codes.

Unlike the official ones, they all derive from `OrtError`.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import ort_cffi as ort
from ort_cffi.errors import printable


class Fail(ort.OrtError):
    """A failure that has no more specific status."""


class InvalidArgument(ort.OrtError):
    """An input, a name or an option is wrong."""


class NoSuchFile(ort.OrtError):
    """A model's or an adapter's file does not exist."""


class NoModel(ort.OrtError):
    """The session has no model."""


class EngineError(ort.OrtError):
    """A provider's engine failed."""


class RuntimeException(ort.OrtError):
    """An operator threw an exception."""


class InvalidProtobuf(ort.OrtError):
    """The bytes are not a model."""


class ModelLoaded(ort.OrtError):
    """The session has a model already."""


class NotImplemented(ort.OrtError):
    """No provider has a kernel for one of the nodes."""


class InvalidGraph(ort.OrtError):
    """The model breaks ONNX's rules."""


class EPFail(ort.OrtError):
    """A provider failed."""


class ModelLoadCanceled(ort.OrtError):
    """The load was stopped."""


class ModelRequiresCompilation(ort.OrtError):
    """The model has to be compiled for its provider first."""


class NotFound(ort.OrtError):
    """Something that was asked for by name does not exist."""


class DeviceReset(ort.OrtError):
    """A device was reset while it was in use."""


# Each exception and the name of its status, in the order of their codes, which start at 1.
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
    elif error.code is not None and error.code in CODES.values():
        code = error.code
    else:
        code = CODES[usual]
    kind, name = _STATUSES[code - 1]
    # Programs search the runtime's own words, so those stay.
    words = "" if error.detail in str(error) else f"\n{printable(error.detail)}"
    return kind(f"[ONNXRuntimeError] : {code} : {name} : {error}{words}", code, error.detail)


@contextmanager
def as_official_error(usual: type[ort.OrtError] = Fail) -> Iterator[None]:
    """Raise the official exception in place of one of ours."""
    try:
        yield
    except ort.OrtError as error:
        raise official(error, usual) from None


@contextmanager
def as_runtime_error() -> Iterator[None]:
    """Outside loading and running, the official package raises `RuntimeError`."""
    try:
        yield
    except ort.OrtError as error:
        raise RuntimeError(str(error)) from error
