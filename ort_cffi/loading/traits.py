"""What a model's operators let us assume about its runs.

Each judgement is an allow-list, so that an operator we have not heard of gets the safe treatment.
"""

from ort_cffi.model.operators import LEAVE_INPUTS_ALONE, REPEATABLE
from ort_cffi.types.dtypes import STRING
from ort_cffi.types.value_types import SequenceType, TensorType, Type, present

# The domain and name of each operator in a model and its subgraphs, or None if there is no telling.
type Operators = set[tuple[str, str]] | None


def is_repeatable(operators: Operators) -> bool:
    """Whether a run has no effect but its outputs, and the data cannot make it go on and on."""
    return operators is not None and operators <= REPEATABLE


def may_empty(declared: Type, operators: Operators) -> bool:
    """Whether a run may take the contents of an input, as Loop does with sequences and strings."""
    value = present(declared)
    holds_strings = isinstance(value, TensorType) and value.dtype is STRING
    if not (holds_strings or isinstance(value, SequenceType)):
        return False
    return operators is None or not operators <= LEAVE_INPUTS_ALONE
