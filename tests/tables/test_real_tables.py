"""`prepare` against the predictions of the libraries that trained the models."""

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


def test_lightgbm_with_nulls_and_categories():
    need("lightgbm", "onnxmltools")
    import lightgbm
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    frame, labels = people()
    frame = frame.rename(columns={"age (years)": "age"})
    trained = lightgbm.LGBMClassifier(
        n_estimators=8, min_child_samples=5, n_jobs=1, verbose=-1
    ).fit(frame, labels)
    types = [("X", FloatTensorType([None, 4]))]
    session = ort.Session(
        convert_lightgbm(trained, initial_types=types, zipmap=False).SerializeToString()
    )
    fresh = frame[frame["zone"] != 10].apply(
        lambda each: each.cat.remove_unused_categories() if each.dtype == "category" else each
    )
    # The zones' values would fit the input, and give other answers than LightGBM's.
    with pytest.raises(ort.InputError, match=r"'zone' is categorical.*set_categories"):
        session.run(fresh.assign(city=0))
    coded = fresh.assign(
        **{
            name: fresh[name].cat.set_categories(frame[name].cat.categories).cat.codes
            for name in ("city", "zone")
        }
    )
    for data in forms(coded):
        scores = session.run(session.prepare(data), ["probabilities"])[0]
        np.testing.assert_allclose(scores, trained.predict_proba(fresh), atol=1e-5)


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
