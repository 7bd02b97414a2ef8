"""Python functions as operators of a model."""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import update_wrapper
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import numpy as np
from numpy.typing import DTypeLike

from ort_cffi.authoring.kernels import ATTRIBUTE_READERS, Attribute, Signature, register
from ort_cffi.errors import InputError
from ort_cffi.native import Pointer
from ort_cffi.types.dtypes import canonical

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Operator:
    """A function that `Session(operators=[...])` can run as a node. It can still be called."""

    def __init__(
        self,
        function: Callable[..., Any],
        domain: str,
        name: str,
        inputs: Sequence[DTypeLike],
        outputs: Sequence[DTypeLike],
    ) -> None:
        update_wrapper(self, function)
        self.function = function
        self.domain = domain
        self._declaration = domain, name, tuple(inputs), tuple(outputs)
        parameters = inspect.signature(function).parameters.values()
        positional = [each for each in parameters if each.kind in _POSITIONAL]
        variadic = any(each.kind is each.VAR_POSITIONAL for each in parameters)
        if len(inputs) != len(positional) + variadic:
            count = len(positional) + variadic
            raise InputError(
                f"Operator {name!r} takes {count} inputs, but has {len(inputs)} dtypes."
            )
        if not outputs or not domain:
            raise InputError(f"Operator {name!r} needs an output, and a domain of its own.")
        self.signature = Signature(
            name=name,
            inputs=tuple(map(canonical, inputs)),
            defaults=tuple(each.default for each in positional if each.default is not each.empty),
            variadic=variadic,
            outputs=tuple(map(canonical, outputs)),
            attributes=tuple(
                _attribute(function, each) for each in parameters if each.kind is each.KEYWORD_ONLY
            ),
        )

    def __call__(self, *inputs: Any, **attributes: Any) -> Any:
        return self.function(*inputs, **attributes)

    def add_to(self, domain: Pointer) -> object:
        return register(self, domain)

    def __repr__(self) -> str:
        return f"<Operator {self.domain}:{self.signature.name}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        # As a decorator, it has taken its function's name, by which pickle finds functions.
        module, name = self.__module__, getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(module), name, None) is self:
            if module != "__main__":
                return name
            # cloudpickle sends such a function whole, and pickle has to find it.
            self.function.__qualname__ = f"{name}.function"
        return Operator, (self.function, *self._declaration)


def operator(
    *,
    domain: str,
    name: str | None = None,
    inputs: Sequence[DTypeLike],
    outputs: Sequence[DTypeLike],
) -> Callable[[Callable[..., Any]], Operator]:
    """Make a function of numpy arrays into an operator.

    Positional parameters are the inputs: optional if they have a default, variadic for `*args`.
    Keyword-only parameters are the node's attributes, typed by their annotations.
    """
    return lambda function: Operator(function, domain, name or function.__name__, inputs, outputs)


def _attribute(function: Callable[..., Any], parameter: inspect.Parameter) -> Attribute:
    kind = parameter.annotation
    if isinstance(kind, str):
        kind = inspect.signature(function, eval_str=True).parameters[parameter.name].annotation
    if get_origin(kind) in (Union, UnionType):
        kinds = [each for each in get_args(kind) if each is not NoneType]
        kind = kinds[0] if len(kinds) == 1 else kind
    if get_origin(kind) in (list, tuple, Sequence):
        kind = list[get_args(kind)[0]]  # type: ignore[misc]
    elif getattr(kind, "__name__", "") in ("ndarray", "NDArray"):
        kind = np.ndarray
    if kind not in ATTRIBUTE_READERS:
        raise InputError(
            f"Annotate attribute {parameter.name!r} as int, bool, float, str, bytes, list[int], "
            "list[float] or numpy.ndarray."
        )
    return Attribute(parameter.name, kind, required=parameter.default is parameter.empty)
