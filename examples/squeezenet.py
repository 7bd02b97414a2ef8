"""The classic C sample: python examples/squeezenet.py squeezenet1.0-8.onnx"""

import sys

import numpy as np

import ort_cffi as ort

session = ort.Session(sys.argv[1], threads=1, optimization="basic")
print(*session.inputs, sep="\n")
size = 3 * 224 * 224
image = (np.arange(size, dtype=np.float32) / np.float32(size + 1)).reshape(1, 3, 224, 224)
(scores,) = session(image)
for label, score in enumerate(scores.ravel()[:5]):
    print(f"Score for class [{label}] = {score:f}")
