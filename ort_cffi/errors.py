"""The exceptions, and the wording that their messages share."""

from collections.abc import Collection


class OrtError(Exception):
    """The base of every error that this package raises.

    Attributes:
        code: The runtime's status code, or None for an error found before the runtime was asked.
        detail: The runtime's full text, of which the message keeps only the cause.

    Examples:
        >>> try:
        ...     ort.Session("relu.onnx").run({})
        ... except ort.OrtError as error:
        ...     print(type(error).__name__, error.code)
        InputError None
    """

    def __init__(self, message: str, code: int | None = None, detail: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.detail = message if detail is None else detail


class LibraryError(OrtError):
    """A shared library is missing or unusable, or the runtime is configured in two ways.

    Examples:
        >>> session = ort.Session("relu.onnx")
        >>> try:
        ...     ort.configure(library="another/libonnxruntime.so")
        ... except ort.LibraryError:
        ...     print("The runtime is open already.")
        The runtime is open already.
    """


class ModelError(OrtError):
    """A model cannot be read, built or loaded.

    Examples:
        >>> try:
        ...     ort.Session("missing.onnx")
        ... except ort.ModelError as error:
        ...     print("missing.onnx" in str(error))
        True
    """


class InputError(OrtError, ValueError):
    """A value, name or option is not what the model or the call needs.

    It is also a `ValueError`.

    Examples:
        >>> try:
        ...     ort.Session("relu.onnx").run({"x0": np.ones((1, 16), np.int32)})
        ... except ort.InputError as error:
        ...     print("int32" in str(error))
        True
    """


class ProviderError(OrtError):
    """An execution provider or a device cannot be used.

    Examples:
        >>> try:
        ...     ort.Session("relu.onnx", providers=["cudda"])
        ... except ort.ProviderError as error:
        ...     print("Did you mean 'cuda'?" in str(error))
        True
    """


class RunError(OrtError):
    """A run failed, or was asked of a session that is closed.

    Examples:
        >>> session = ort.Session("relu.onnx")
        >>> session.close()
        >>> try:
        ...     session(np.ones((1, 16), np.float32))
        ... except ort.RunError as error:
        ...     print("closed" in str(error))
        True
    """


class RunCancelled(RunError):
    """A run was stopped by `RunOptions.cancel()`.

    Examples:
        >>> options = ort.RunOptions()
        >>> options.cancel()
        >>> try:
        ...     ort.Session("relu.onnx").run([np.ones((1, 16), np.float32)], options=options)
        ... except ort.RunCancelled:
        ...     print("cancelled")
        cancelled
    """


class RunTimeout(RunError, TimeoutError):
    """A run was stopped by its `timeout`.

    It is also a `TimeoutError`.

    Examples:
        >>> session = ort.Session("relu.onnx")
        >>> try:
        ...     outputs = session.run([np.ones((1, 16), np.float32)], timeout=0.5)
        ... except ort.RunTimeout:
        ...     outputs = None
    """


def printable(text: str) -> str:
    """Escape whatever a terminal would act on, or could not show."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else _escape(letter) for letter in text)


def _escape(letter: str) -> str:
    return letter.encode("unicode_escape").decode()


def listing(names: Collection[str], limit: int = 20) -> str:
    """The first `limit` names in quotes, and a count of the rest."""
    shown = ", ".join(map(repr, list(names)[:limit])) or "none"
    if len(names) > limit:
        return f"{shown} and {len(names) - limit} more"
    return shown


def unknown(kind: str, name: object, valid: Collection[str]) -> str:
    """Say that there is no such name, which is closest, and which there are."""
    from difflib import get_close_matches

    by_folded = {option.casefold(): option for option in valid}
    closest = get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=0.5)
    hint = f" Did you mean {by_folded[closest[0]]!r}?" if closest else ""
    return f"There is no {kind} {name!r}.{hint} The choices are: {listing(valid)}."
