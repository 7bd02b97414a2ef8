"""Prints why the default library fails, if it does, and then the version of the one given."""

import sys

import ort_cffi as ort

try:
    ort.devices()
except ort.LibraryError as error:
    print(error)
ort.configure(library=sys.argv[1])
print(ort.runtime_version())
