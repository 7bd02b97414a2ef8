"""Classify three irises with a model that ships in the runtime's wheel."""

from importlib.metadata import distribution

import ort_cffi as ort

path = distribution("onnxruntime").locate_file("onnxruntime/datasets/logreg_iris.onnx")
with ort.Session(str(path)) as session:
    print(session.inputs)
    labels, probabilities = session([[5.1, 3.5], [5.9, 2.8], [7.7, 3.0]])

for label, row in zip(labels, probabilities, strict=True):
    print(f"class {label} with probability {row[label]:.2f}")
