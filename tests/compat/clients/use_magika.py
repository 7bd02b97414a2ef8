import json

from magika import Magika

samples = [
    b"def f(x):\n    return x + 1\n" * 20,
    json.dumps({"a": list(range(99))}).encode(),
    b"<html><body>" * 40,
]
identify = Magika().identify_bytes
for result in map(identify, samples):
    print(result.output.label, result.score)
