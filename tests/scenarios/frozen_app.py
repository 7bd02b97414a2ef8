"""A program for PyInstaller to freeze. It reaches the parts that are imported late."""

import asyncio
import pickle
import sys

import ort_cffi as ort
from ort_cffi.native import runtime

graph = ort.Graph()
x = graph.input("x", "float32", ["N"])
graph.output(graph.node("Cast", x, to=16, outputs="y"), "bfloat16", ["N"])
session = pickle.loads(pickle.dumps(ort.Session(graph)))
assert asyncio.run(session.run_async({"x": [1, 2]}))["y"].tolist() == [1, 2]
assert runtime().library.startswith(sys._MEIPASS)
print(*ort.available_providers())
