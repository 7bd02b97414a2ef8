"""The names that the package exports."""

import ort_cffi as ort


def test_every_public_name_exists():
    assert all(getattr(ort, name).__name__ == name for name in ort.__all__)
