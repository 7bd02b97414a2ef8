"""Pickles an operator that the main program defines."""

import pickle

import ort_cffi as ort


@ort.operator(domain="test", inputs=["f"], outputs=["f"])
def Twice(x):
    return x * 2


print(pickle.loads(pickle.dumps(Twice))(4))
