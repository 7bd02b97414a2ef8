"""Build a small classifier, and run it on three irises. A model's path would do in its place."""

import numpy as np

import ort_cffi as ort

# A flower goes to the species whose average petal, by length and width, is nearest to its own.
PETALS = {"setosa": (1.46, 0.25), "versicolor": (4.26, 1.33), "virginica": (5.55, 2.03)}

model = ort.Graph()
petals = model.input("petals", np.float32, ["flowers", 2])
averages = np.array(list(PETALS.values()), np.float32)
scores = model.node("Gemm", petals, 2 * averages.T, -np.square(averages).sum(axis=1))
model.output(model.node("Softmax", scores), np.float32, ["flowers", 3])

with ort.Session(model) as session:
    print(session.inputs)
    (probabilities,) = session([[1.4, 0.2], [4.0, 1.3], [6.1, 2.3]])

for row in probabilities:
    print(f"{list(PETALS)[row.argmax()]} with probability {row.max():.2f}")
