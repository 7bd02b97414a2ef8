"""Paths as users give them."""

import os
from typing import TypeAlias

StrPath: TypeAlias = str | os.PathLike[str]


def absolute(path: StrPath) -> str:
    """The path from the root, with its symbolic links and any ".." left as they are.

    Resolving them would break a Hugging Face snapshot, whose files find each other only through
    their links.
    """
    path = os.fsdecode(path)
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
