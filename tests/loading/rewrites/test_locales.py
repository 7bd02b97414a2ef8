"""Text models, where no English locale is installed."""

import locale

import onnx.parser
import pytest

import ort_cffi as ort
from ort_cffi import compat
from ort_cffi.loading.rewrites.locales import is_absent

import models
from support import linux_only, need

pytestmark = linux_only
WORDS = ["ÉCOLE", "The", "ΣΟΦΙΑ", "Дом"]
LOWERED = ["école", "σοφια", "дом"]
ATTRIBUTES = 'case_change_action="LOWER", stopwords=["THE"]'


def normalizer(more=""):
    node = f"y = StringNormalizer<{ATTRIBUTES}{more}>(x)"
    return models.build(f"(string[N] x) => (string[M] y) {{ {node} }}")


# No machine has the last of these, so it takes the substitute even where the others exist.
@pytest.mark.parametrize("name", [None, "en_US.UTF-8", "en_US", "en-US", "en_ZZ.utf8"])
def test_english_needs_no_locale(name, tmp_path):
    before = locale.setlocale(locale.LC_ALL)
    model = normalizer(f', locale="{name}"' if name else "")
    for options in {}, {"cache_dir": tmp_path}, {"cache_dir": tmp_path}:
        assert ort.Session(model, **options)(WORDS)[0].tolist() == LOWERED
    assert compat.InferenceSession(model).run(None, {"x": WORDS})[0].tolist() == LOWERED
    assert locale.setlocale(locale.LC_ALL) == before


def test_in_a_subgraph_of_a_function():
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21, "local": 1]>
        main (string[N] x, bool lower) => (string[M] y) {{ y = local.Clean<place="en_ZZ">(x, lower) }}
        <domain: "local", opset_import: ["": 21]>
        Clean <place> (x, lower) => (y) {{
            y = If(lower) <
                then_branch = first () => (string[M] a) {{
                    a = StringNormalizer<{ATTRIBUTES}, locale: string = @place>(x)
                }},
                else_branch = second () => (string[M] b) {{ b = Identity(x) }}>
        }}
    """)
    assert ort.Session(model.SerializeToString())(WORDS, True)[0].tolist() == LOWERED


def test_another_language_is_not_given_english_rules():
    with pytest.raises(ort.ModelError, match="tr_ZZ"):
        ort.Session(normalizer(', locale="tr_ZZ.UTF-8"'))


def test_an_installed_locale_is_found():
    assert not is_absent("C") and is_absent("en_ZZ")


def test_a_converted_tf_idf_model():
    need("skl2onnx")
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = ["The CAT sat", "the dog SAT down", "Cat and dog"]
    vectorizer = TfidfVectorizer().fit(texts)
    model = to_onnx(vectorizer, initial_types=[("text", StringTensorType([None]))])
    (weights,) = ort.Session(model.SerializeToString())(texts)
    assert weights == pytest.approx(vectorizer.transform(texts).toarray(), abs=1e-6)
