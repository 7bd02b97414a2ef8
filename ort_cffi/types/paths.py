"""Paths as users give them, and the small files that describe a system."""

import os

type StrPath = str | os.PathLike[str]


def absolute(path: StrPath) -> str:
    """The path from the root, with its symbolic links and any ".." left as they are.

    Resolving them would break a Hugging Face snapshot, whose files find each other only through
    their links.
    """
    path = os.fsdecode(path)
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def text_of(path: str) -> str:
    """It is empty for a file that cannot be read."""
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""
