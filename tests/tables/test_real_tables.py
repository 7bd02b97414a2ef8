"""`prepare` against the predictions of the libraries that trained the models."""

import narwhals
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ort_cffi as ort

from signatures import taking
from support import assert_same, need

OPSETS = {"": 17, "ai.onnx.ml": 3}


def people(rows=300):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age (years)": random.integers(18, 80, rows),
            "income": np.where(
                random.random(rows) < 0.2, np.nan, random.integers(0, 400, rows) / 4
            ),
            "city": pd.Categorical(random.choice(["Oslo", "Lima", "Pune"], rows)),
            "zone": pd.Categorical(random.choice([10, 20, 30], rows)),
        },
        index=random.permutation(rows),
    )
    score = frame["age (years)"] + frame["income"].fillna(90) + 40 * (frame["city"] == "Lima")
    return frame, (score + 40 * (frame["zone"] == 20) > 130).astype(int)


def forms(frame):
    table = pa.Table.from_pandas(frame)
    plain = pa.Table.from_pylist(table.select(list(frame)).to_pylist())
    return frame, frame.convert_dtypes(), table, pl.from_arrow(plain), frame.to_dict("records")


def test_a_scikit_learn_pipeline():
    need("skl2onnx")
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    frame, labels = people()
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer(
        (numbers, [0, 1]), (OneHotEncoder(), [2]), (OneHotEncoder(), [3])
    )
    pipeline = make_pipeline(columns, LogisticRegression()).fit(frame, labels)
    kinds = FloatTensorType, FloatTensorType, StringTensorType, Int64TensorType
    types = [(name, kind([None, 1])) for name, kind in zip(frame, kinds, strict=True)]
    model = convert_sklearn(
        pipeline, "people", types, target_opset=OPSETS, options={"zipmap": False}
    )
    session, expected = ort.Session(model.SerializeToString()), pipeline.predict_proba(frame)
    assert session.inputs[0].name == "age__years_"
    for data in forms(frame[["zone", "income", "city", "age (years)"]]):
        np.testing.assert_allclose(session.run(session.prepare(data))[1], expected, atol=1e-5)
    record = frame.to_dict("records")[7]
    np.testing.assert_allclose(session.run(session.prepare(record))[1], expected[7:8], atol=1e-5)


def converted(trained, converter, width):
    """As a matrix input by onnxmltools or by skl2onnx, which needs to be told of the boosters."""
    import lightgbm
    import onnxmltools
    import skl2onnx
    import xgboost
    from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm
    from onnxmltools.convert.xgboost.operator_converters.XGBoost import convert_xgboost

    if converter == "onnxmltools":
        types = [("X", onnxmltools.convert.common.data_types.FloatTensorType([None, width]))]
        if isinstance(trained, xgboost.XGBClassifier):
            return onnxmltools.convert_xgboost(trained, initial_types=types)
        return onnxmltools.convert_lightgbm(trained, initial_types=types, zipmap=False)
    shapes = skl2onnx.common.shape_calculator.calculate_linear_classifier_output_shapes
    options = {"nocl": [True, False], "zipmap": [True, False]}
    for kind, name, convert in (
        (lightgbm.LGBMClassifier, "LightGbmLGBMClassifier", convert_lightgbm),
        (xgboost.XGBClassifier, "XGBoostXGBClassifier", convert_xgboost),
    ):
        skl2onnx.update_registered_converter(kind, name, shapes, convert, options=options)
    kind = skl2onnx.common.data_types.FloatTensorType
    types = [(name, kind([None, 1])) for name in width] if isinstance(width, list) else None
    return skl2onnx.convert_sklearn(
        trained,
        "people",
        types or [("X", kind([None, width]))],
        target_opset=OPSETS,
        options={"zipmap": False},
    )


def booster(library):
    need("lightgbm", "xgboost", "onnxmltools", "skl2onnx")
    import lightgbm
    import xgboost

    if library == "xgboost":
        return xgboost.XGBClassifier(n_estimators=4, enable_categorical=True, n_jobs=1)
    return lightgbm.LGBMClassifier(n_estimators=8, min_child_samples=5, n_jobs=1, verbose=-1)


def zones():
    frame, labels = people()
    return frame.drop(columns="city").set_axis(["f0", "f1", "f2"], axis=1), labels


@pytest.mark.parametrize("converter", ["onnxmltools", "skl2onnx"])
@pytest.mark.parametrize("library", ["lightgbm", "lightgbm, ordered", "xgboost"])
def test_a_booster_takes_codes(library, converter):
    frame, labels = zones()
    if "ordered" in library:
        frame["f2"] = frame["f2"].cat.as_ordered()
    trained = booster(library).fit(frame, labels)
    session = ort.Session(converted(trained, converter, 3).SerializeToString())
    # The zones' values would fit the input, and give other answers than the library's.
    for part in frame, frame[:1]:
        table = pa.Table.from_pandas(part)
        on_arrow, wrapped = table.to_pandas(types_mapper=pd.ArrowDtype), narwhals.from_native(table)
        for data in part, table, table.to_batches()[0], on_arrow, wrapped:
            with pytest.raises(ort.InputError, match=r"'f2' is categorical.*set_categories"):
                session.run(data)
            with pytest.raises(ort.InputError, match="'f2' is categorical"):
                session.prepare({"X": data})
            with pytest.raises(ort.InputError, match="'f2' is categorical"):
                session.prepare({name: data[name] for name in frame}, columns=list(frame))
    with ort.Batcher(session) as batcher, pytest.raises(ort.InputError, match="is categorical"):
        batcher.run(frame)
    for data in forms(frame.assign(f2=frame["f2"].cat.codes)):
        scores = session.run(session.prepare(data, columns=list(frame)))[1]
        np.testing.assert_allclose(scores, trained.predict_proba(frame), atol=1e-5)


def test_scikit_learn_takes_values():
    lightgbm, (frame, labels) = booster("lightgbm"), zones()
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    frame = frame.fillna({"f1": 0})
    encoder = make_column_transformer(("passthrough", [0, 1]), (OneHotEncoder(), [2]))
    for model, width in (
        (RandomForestClassifier(3, random_state=0), 3),
        (make_pipeline(encoder, lightgbm), list(frame)),
    ):
        trained = model.fit(frame, labels)
        session = ort.Session(converted(trained, "skl2onnx", width).SerializeToString())
        np.testing.assert_allclose(session.run(frame)[1], trained.predict_proba(frame), atol=1e-5)
    with pytest.raises(ort.InputError, match="'f0' is categorical"):  # It passes the encoder by.
        session.run(frame.astype({"f0": "category"}))


def test_a_tokenizers_encodings(minilm):
    need("tokenizers")
    from tokenizers import Tokenizer

    settings = Tokenizer.from_file(minilm.parents[1] / "tokenizer.json")
    settings.padding = None
    tokenizer, session = settings.compile(), ort.Session(minilm)
    one, other, longer = map(tokenizer.encode, ["a cat", "a dog", "a much longer text"])
    by_hand = session.run(
        {
            "input_ids": [one.ids, other.ids],
            "attention_mask": [one.attention_mask, other.attention_mask],
            "token_type_ids": [one.type_ids, other.type_ids],
        }
    )
    assert_same(session.run(session.prepare([one, other]))[0], by_hand[0])
    np.testing.assert_allclose(session.run(session.prepare(one))[0], by_hand[0][:1], atol=1e-4)
    for tokens in one, [one, other]:
        with pytest.raises(ort.InputError, match=r"session\.prepare"):
            session.run(tokens)
    with pytest.raises(ort.InputError, match="Pad them"):
        session.prepare([one, longer])


def test_a_dask_frame():
    need("dask")
    import dask.dataframe

    frame = people()[0].sort_index()[["income", "age (years)"]]
    feed = taking("float[N,2] X").prepare(dask.dataframe.from_pandas(frame, npartitions=3))
    np.testing.assert_array_equal(feed["X"], frame.to_numpy(np.float32), strict=True)
