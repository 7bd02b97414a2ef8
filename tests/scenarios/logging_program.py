"""Sets up `logging` and asks for a level, as its two arguments say, and then gives cause to log."""

import logging
import sys

import ort_cffi as ort
from ort_cffi import compat

import models
from support import f32

set_up, request = sys.argv[1:]
match set_up:
    case "root handler":
        logging.basicConfig()
    case "root level":
        logging.basicConfig(level=logging.CRITICAL)
    case "own level":
        logging.getLogger("ort_cffi").setLevel(logging.WARNING)
    case "null handler":
        logging.getLogger("ort_cffi").addHandler(logging.NullHandler())
    case "disabled":
        logging.disable()
if request == "process":
    ort.configure(log_level="verbose")
if request == "compat":
    compat.set_default_logger_severity(0)

lookup = models.build("(int64[1] x) => (float[1] y) { y = Gather(w, x) }", w=f32(1), unused=f32(1))
session = ort.Session(lookup, log_level="verbose" if request == "session" else None)
try:
    session([5])
except ort.RunError:
    print("raised")
# This passes the checks of the graph, and fails as its kernel is made.
bad_mode = models.build(
    '(float[1,4,1,1] x) => (float[1,1,2,2] y) { y = DepthToSpace<blocksize=2, mode="no">(x) }'
)
try:
    ort.Session(bad_mode)
except ort.ModelError:
    print("raised")
