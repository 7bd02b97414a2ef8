"""The inputs that take a category's code, where others take its value.

LightGBM and XGBoost train on the codes of a categorical column, and the file keeps no categories.
"""

from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.model import walk
from ort_cffi.model.names import encoded
from ort_cffi.model.proto import ModelProto, NodeProto
from ort_cffi.model.tensor_data import array_of
from ort_cffi.types.dtypes import STRING
from ort_cffi.types.value_types import TensorType, present

_BOOSTERS_CONVERTER = "OnnxMLTools"
# These are steps of scikit-learn's, which was given a column's values.
_READ_VALUES = frozenset(
    {"Binarizer", "CategoryMapper", "Equal", "Imputer", "LabelEncoder", "Normalizer", "OneHot"}
    | {"OneHotEncoder", "Scaler"}
)
# scikit-learn's trees split by "less or equal" alone.
_PLAIN_MODES = frozenset({b"BRANCH_LEQ", b"LEAF"})


def inputs_that_take_codes(model: LoadedModel) -> list[str]:
    """Where the graph cannot be read, or its maker says so, that is every input of numbers."""
    types = {name: present(model.input_types[name]) for name in model.input_names}
    numeric = [
        name for name, each in types.items() if type(each) is TensorType and each.dtype != STRING
    ]
    if model.metadata.producer == _BOOSTERS_CONVERTER or (outline := model.outline) is None:
        return numeric
    reaching = _values_that_reach_a_booster(outline)
    return [name for name in numeric if encoded(name) in reaching]


def _values_that_reach_a_booster(model: ModelProto) -> set[bytes]:
    functions = walk.functions_of(model)
    is_in_function = any(map(_holds_a_booster, functions.values()))
    reaching: set[bytes] = set()
    # A graph's nodes need not be in order, so they are followed back from each booster.
    makers = {name: node for node in model.graph.node for name in node.output if name}
    trail = [
        node
        for node in model.graph.node
        if _is_booster(node)
        or _holds_a_booster(node)
        or (is_in_function and walk.call_of(node) in functions)
    ]
    while trail:
        node = trail.pop()
        for name in {*node.input, *walk.captured_names(node)} - reaching:
            reaching.add(name)
            if name in makers and makers[name].op_type not in _READ_VALUES:
                trail.append(makers[name])
    return reaching


def _holds_a_booster(root: walk.Root) -> bool:
    return any(map(_is_booster, walk.nodes(root)))


def _is_booster(node: NodeProto) -> bool:
    """Trees of LightGBM's that have only ordered categories differ from scikit-learn's in name."""
    if not node.op_type.startswith("TreeEnsemble"):
        return False
    modes = walk.attributes_of(node).get("nodes_modes")
    if modes is None or b"lgbm" in node.name.lower() or b"lightgbm" in node.name.lower():
        return True
    if modes.HasField("t"):  # TreeEnsemble numbers its modes, from 0 for "less or equal".
        numbers = array_of(modes.t)
        return numbers is None or bool(numbers.any())
    return not _PLAIN_MODES.issuperset(modes.strings)
