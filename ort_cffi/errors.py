"""The exceptions, and the wording that their messages share."""

from collections.abc import Collection


class OrtError(Exception):
    """The base of every error. `code` and `detail` are the runtime's status code and full text.

    `code` is None for an error found before the runtime was asked.
    """

    def __init__(self, message: str, code: int | None = None, detail: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.detail = message if detail is None else detail


class LibraryError(OrtError):
    """A shared library is missing or unusable, or the runtime is configured in two ways."""


class ModelError(OrtError):
    """A model cannot be read, built or loaded."""


class InputError(OrtError, ValueError):
    """A value, name or option is not what the model or the call needs."""


class ProviderError(OrtError):
    """An execution provider or a device cannot be used."""


class RunError(OrtError):
    """A run failed."""


class RunCancelled(RunError):
    """A run was stopped by `RunOptions.cancel()`."""


class RunTimeout(RunError, TimeoutError):
    """A run was stopped by its `timeout`."""


def printable(text: str) -> str:
    """Escape whatever a terminal would act on, or could not show."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def listing(names: Collection[str], limit: int = 20) -> str:
    shown = ", ".join(map(repr, list(names)[:limit])) or "none"
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def unknown(kind: str, name: object, valid: Collection[str]) -> str:
    """Say that there is no such name, which is closest, and which there are."""
    from difflib import get_close_matches

    by_folded = {option.casefold(): option for option in valid}
    closest = get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=0.5)
    hint = f" Did you mean {by_folded[closest[0]]!r}?" if closest else ""
    return f"There is no {kind} {name!r}.{hint} The choices are: {listing(valid)}."
