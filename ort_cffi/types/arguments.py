"""Checks of the arguments that users give.

Each takes the argument's name as the error should show it, and gives the value in its plain form.
"""

import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, SupportsIndex

import numpy as np

from ort_cffi.errors import InputError, unknown
from ort_cffi.types.paths import absolute

_MOST_THREADS = 4096


def refusal(what: str, wanted: str, value: object) -> InputError:
    return InputError(f"{what} takes {wanted}, but got {value!r:.60}.")


def as_text(what: str, value: object) -> str:
    if isinstance(value, str) and "\0" not in value:
        with suppress(UnicodeError):
            return value.encode(errors="surrogateescape").decode(errors="surrogateescape")
    raise refusal(what, "valid text with no NUL character", value)


def as_file_name(what: str, value: object) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise refusal(what, "a path", value)
    return as_text(what, os.fsdecode(value))


def as_path(what: str, value: object) -> str:
    """An absolute path, which a later change of directory cannot alter."""
    return absolute(as_file_name(what, value))


def as_flag(what: str, value: object) -> bool:
    if isinstance(value, int | np.integer | np.bool_):
        return bool(value)
    raise refusal(what, "True or False", value)


def as_integer(what: str, value: object, least: int = 0, most: int = 2**63 - 1) -> int:
    with suppress(TypeError):  # Every array has `__index__`, but few can give one.
        if isinstance(value, SupportsIndex) and least <= value.__index__() <= most:
            return int(value.__index__())
    raise refusal(what, f"a whole number from {least} to {most}", value)


def as_amount(what: str, value: Any, wanted: str = "a number") -> float:
    """Any real number will do, such as numpy's or a `Fraction`. Text and durations will not."""
    try:
        if not isinstance(value, np.timedelta64) and value >= 0:
            return float(value)
    except OverflowError:
        return math.inf
    except TypeError, ValueError, ArithmeticError:
        pass
    raise refusal(what, f"{wanted} from 0 up", value)


def as_seconds(what: str, value: object) -> float:
    return as_amount(what, value, "a number of seconds")


def as_thread_count(what: str, value: object) -> int:
    return as_integer(what, value, least=1, most=_MOST_THREADS)


def as_verbosity(what: str, value: object) -> int:
    return as_integer(what, value, least=-(2**31), most=2**31 - 1)


def as_choice(what: str, value: object, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return str(value)
    raise InputError(unknown(f"choice for {what}", value, choices))


def as_list(what: str, value: object) -> list[object]:
    with suppress(TypeError):  # An array with no dimensions only claims to be iterable.
        if isinstance(value, Iterable) and not isinstance(value, str | bytes):
            return list(value)
    raise refusal(what, "a list", value)


def as_dict[T](what: str, value: object, check: Callable[[str, object], T]) -> dict[str, T]:
    """A copy of a mapping by name, with each of its values checked."""
    if not isinstance(value, Mapping):
        raise refusal(what, "a dict", value)
    return {
        as_text(f"A key of {what}", key): check(f"{key!r} in {what}", item)
        for key, item in value.items()
    }
