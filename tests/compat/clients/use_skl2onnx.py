import numpy as np
import onnxruntime
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

random = np.random.default_rng(0)
rows = random.choice(["red", "grün", "blue"], (60, 2)).astype(object)
labels = np.where(rows[:, 0] == rows[:, 1], "same", "different")
pipeline = make_pipeline(OneHotEncoder(), RandomForestClassifier(5, random_state=0)).fit(
    rows, labels
)
model = to_onnx(pipeline, initial_types=[("colours", StringTensorType([None, 2]))])
session = onnxruntime.InferenceSession(
    model.SerializeToString(), providers=["CPUExecutionProvider"]
)
predicted, probabilities = session.run(None, {"colours": rows})
assert predicted.tolist() == pipeline.predict(rows).tolist()
print(predicted.tolist(), probabilities, [(arg.type, arg.shape) for arg in session.get_outputs()])
