"""Paths as users give them."""

import os
from typing import TypeAlias

StrPath: TypeAlias = str | os.PathLike[str]


def absolute(path: StrPath) -> str:
    """Symbolic links stay, and so does "..": a Hugging Face snapshot loads only through its own."""
    path = os.fsdecode(path)
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
