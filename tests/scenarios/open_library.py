"""Opens the library at the given path."""

import sys

import ort_cffi as ort

ort.configure(library=sys.argv[1])
ort.devices()
