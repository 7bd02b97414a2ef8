"""The one owner of the runtime's objects."""

from collections.abc import Callable
from functools import cache
from typing import NoReturn

import numpy as np

from ort_cffi.errors import OrtError
from ort_cffi.native import c
from ort_cffi.native._ffi import lib
from ort_cffi.native.calls import fetch, parameter_type


class _Generation:
    """The objects made since the process started or last forked."""

    is_abandoned = False


_generation = _Generation()


def abandon_existing() -> None:
    """Never release the objects that exist now."""
    global _generation
    _generation.is_abandoned = True
    _generation = _Generation()


class _Releaser[P: c.CData]:
    __slots__ = ("generation", "needs", "pointer", "release")

    def __init__(self, pointer: P, release: Callable[[P], object] | None, needs: object) -> None:
        self.pointer = pointer
        self.release = release
        self.needs = needs
        self.generation = _generation

    def __del__(self) -> None:
        try:
            if self.release and not self.generation.is_abandoned:
                self.release(self.pointer)
        except AttributeError:  # Ctrl-C interrupted the constructor.
            pass


class Handle[P: c.CData]:
    """Releases `pointer` when the last reference goes, and before anything that it `needs`.

    There is no other way to release it, so whoever holds a handle can use it.

    The cycle collector finalises garbage in any order, while other finalisers can still reach it.
    So the release and its needs are hidden in `claim`, an array, which the collector does not look
    into. A cycle through `needs` would never be freed. What may refer back to the handle, and is not
    touched by the release, goes in `owner`, which the collector does see.
    """

    __slots__ = ("claim", "owner", "pointer")

    def __init__(self, pointer: P, release: Callable[[P], object] | None, *needs: object) -> None:
        self.pointer = pointer
        self.owner: object = None
        self.claim = np.empty(1, object)
        self.claim[0] = _Releaser(pointer, release, needs)

    def surrender(self) -> None:
        """Note that the runtime has taken ownership."""
        self.claim[0].release = None

    def __reduce__(self) -> NoReturn:
        raise TypeError("An object of the runtime cannot be pickled or copied.")


def create[*Arguments, P: c.CData](
    function: Callable[[*Arguments, c.Pointer[P]], c.OrtStatus],
    *arguments: *Arguments,
    needs: object = None,
    error: type[OrtError] = OrtError,
) -> Handle[P]:
    """Call a function whose last parameter receives a new object, and own that object."""
    return Handle(fetch(function, *arguments, error=error), _release_function(function), needs)


@cache
def _release_function(creator: object) -> Callable[[c.CData], None]:
    """ReleaseThing, for a function whose last parameter is an `OrtThing **` or `OrtThingV2 **`."""
    struct = parameter_type(creator, -1).item.item.cname
    thing = struct.removeprefix("struct ").removeprefix("Ort").removesuffix("V2")
    release: Callable[[c.CData], None] = getattr(lib, f"Release{thing}")
    return release
