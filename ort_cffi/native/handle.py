"""The one owner of the runtime's objects."""

import atexit
import os
from functools import cache

import numpy as np

from ort_cffi.errors import OrtError
from ort_cffi.native._ffi import lib
from ort_cffi.native.calls import Function, Pointer, fetch, result_type


class _Era:
    """A process, until it forks or exits. Releasing a handle after that can hang or crash."""

    over = False


_era = _Era()


class _Lease:
    __slots__ = ("era", "needs", "pointer", "release")

    def __init__(self, pointer: Pointer, release: Function, needs: tuple[object, ...]) -> None:
        self.pointer = pointer
        self.release = release
        self.needs = needs
        self.era = _era

    def __del__(self) -> None:
        try:
            if not self.era.over:
                self.release(self.pointer)
        except AttributeError:  # Ctrl-C interrupted the constructor.
            pass


class Handle:
    """Releases `pointer` when the last reference goes, and before anything that it `needs`.

    There is no other way to release it, so whoever holds a handle can use it.
    """

    __slots__ = ("_box", "pointer")

    def __init__(self, pointer: Pointer, release: Function, *needs: object) -> None:
        self.pointer = pointer
        # The cycle collector finalises garbage in any order, while other finalisers can still
        # reach it. It does not look inside arrays, so only reference counts end this lease.
        self._box = np.empty(1, object)
        self._box[0] = _Lease(pointer, release, needs)

    def surrender(self) -> None:
        """Note that the runtime has taken ownership."""
        self._box[0].release = id

    def __reduce__(self) -> str:
        raise TypeError("An object of the runtime cannot be pickled or copied.")


def create(
    function: Function,
    *arguments: object,
    needs: object = None,
    error: type[OrtError] = OrtError,
) -> Handle:
    """Call a function whose last parameter receives a new object, and own that object."""
    return Handle(fetch(function, *arguments, error=error), _release_function(function), needs)


@cache
def _release_function(creator: Function) -> Function:
    kind = result_type(creator).item.item.cname.removeprefix("struct ").removeprefix("Ort")
    release: Function = getattr(lib, f"Release{kind.removesuffix('V2')}")
    return release


@atexit.register
def _end_era() -> None:
    _era.over = True


def _begin_era() -> None:
    global _era
    _end_era()
    _era = _Era()


def after_fork(reset: Function) -> Function:
    """GeneralRun `reset` in each forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)
    return reset


after_fork(_begin_era)
