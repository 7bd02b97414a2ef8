"""Letting text models load where no English locale is installed, as in slim containers.

StringNormalizer changes case by a locale's rules, which are English by default. C.UTF-8 has the
same rules, and comes with the C library.
"""

import re
import sys

from ort_cffi.loading.rewrites.attributes import with_attribute
from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.model.names import text
from ort_cffi.model.proto import AttributeProto, NodeProto

DEFAULT_LOCALE = "en_US.UTF-8"
_SUBSTITUTE = "C.UTF-8"
_is_english = re.compile(r"en([_-]\w+)?(\.[\w-]+)?", re.ASCII).fullmatch


def replace_absent_locales(draft: Draft) -> None:
    draft.source = with_attribute(draft.source, [("", "StringNormalizer")], "locale", _substitute)


def is_absent(name: str) -> bool:
    """Whether Linux lacks a locale. Other systems come with theirs."""
    if sys.platform != "linux":
        return False
    import ctypes
    import locale

    # Python's own `setlocale` would change the locale of every thread.
    libc = ctypes.CDLL(None)
    libc.newlocale.restype = ctypes.c_void_p
    found = libc.newlocale(1 << locale.LC_CTYPE, name.encode(), None)
    if found:
        libc.freelocale(ctypes.c_void_p(found))
    return not found


def _substitute(_: NodeProto, attribute: AttributeProto | None) -> str | None:
    name = text(attribute.s) if attribute else DEFAULT_LOCALE
    is_needed = _is_english(name) and is_absent(name) and not is_absent(_SUBSTITUTE)
    return _SUBSTITUTE if is_needed else None
