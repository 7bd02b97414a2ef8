#!/usr/bin/env python3
"""`ort-inspect`, from a checkout: python tools/inspect_model.py MODEL..."""

import sys

from ort_cffi.cli import main

if __name__ == "__main__":
    sys.exit(main())
