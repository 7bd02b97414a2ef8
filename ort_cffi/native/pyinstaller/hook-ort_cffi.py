"""Tells PyInstaller what it cannot see: the runtime's libraries, and what the extension imports.

The runtime that this environment would use becomes the frozen program's own copy.
"""

import re
from pathlib import Path

from ort_cffi.native.library import installed_library
from ort_cffi.native.wheels import LIBRARY_NAME

_TARGET = "ort_cffi/native/bundled"
_TERMS = ("LICENSE", "Privacy.md", "ThirdPartyNotices.txt")


def _is_companion(name: str) -> bool:
    """Whether a file is a provider's library. The official extension and other runtimes are not."""
    is_shared_library = re.search(r"\.(dll|dylib|so[.\d]*)$", name)
    return bool(is_shared_library and "pybind" not in name and not re.fullmatch(LIBRARY_NAME, name))


_library = Path(installed_library().path)
_companions = [path for path in _library.parent.iterdir() if _is_companion(path.name)]
# A wheel of the runtime keeps its terms one folder above its libraries.
_terms = [folder / name for folder in _library.parents[:2] for name in _TERMS]

hiddenimports = ["_cffi_backend"]
binaries = [(str(path), _TARGET) for path in [_library, *_companions]]
datas = [(str(path), _TARGET) for path in _terms if path.is_file()]
