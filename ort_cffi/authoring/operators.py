"""Python functions as operators of a model."""

import inspect
import sys
from annotationlib import Format, ForwardRef
from collections.abc import Callable, Iterable, Sequence
from functools import partial, update_wrapper
from types import GenericAlias, NoneType
from typing import Annotated, Any, TypeAliasType, Union, get_args, get_origin

import numpy as np
from numpy.typing import DTypeLike

from ort_cffi.authoring.kernels import ATTRIBUTE_READERS, Attribute, Signature, register
from ort_cffi.errors import InputError
from ort_cffi.native import c
from ort_cffi.types.arguments import as_text, refusal
from ort_cffi.types.dtypes import DType, canonical

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Operator:
    """A function that `Session(operators=[...])` can run as a node. `operator` makes one.

    It can still be called as the function that it was.

    Args:
        function: The function, as `operator` describes it.
        domain: The domain that its nodes name.
        name: The operator type that its nodes name.
        inputs: The dtype of each positional parameter.
        outputs: The dtype of each result.

    Raises:
        InputError: The function's parameters do not fit the declaration.

    Examples:
        >>> negate = ort.Operator(lambda x: -x, "demo", "Negate", [np.float32], [np.float32])
        >>> negate, negate(2)
        (<Operator demo:Negate>, -2)
    """

    __module__ = "ort_cffi"  # Pickles name it by its public name.

    def __init__(
        self,
        function: Callable[..., Any],
        domain: str,
        name: str,
        inputs: Sequence[DTypeLike],
        outputs: Sequence[DTypeLike],
    ) -> None:
        if not callable(function):
            raise refusal("An operator", "a function", function)
        domain, name = as_text("domain=", domain), as_text("name=", name)
        input_dtypes, output_dtypes = _as_dtypes("inputs=", inputs), _as_dtypes("outputs=", outputs)
        update_wrapper(self, function)
        self.function = function
        self.domain = domain
        self._declaration = domain, name, input_dtypes, output_dtypes
        # Only the attributes' annotations matter, so others may name what is not defined.
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
        parameters = signature.parameters.values()
        positional = [each for each in parameters if each.kind in _POSITIONAL]
        variadic = any(each.kind is each.VAR_POSITIONAL for each in parameters)
        count = len(positional) + variadic
        if len(input_dtypes) != count:
            raise InputError(
                f"Operator {name!r} takes {count} inputs, but has {len(input_dtypes)} dtypes."
            )
        if not (output_dtypes and name and domain):
            raise InputError(f"Operator {name!r} needs a name, an output, and a domain of its own.")
        self.signature = Signature(
            name=name,
            inputs=input_dtypes,
            defaults=tuple(each.default for each in positional if each.default is not each.empty),
            variadic=variadic,
            outputs=output_dtypes,
            attributes=tuple(
                _attribute(function, each) for each in parameters if each.kind is each.KEYWORD_ONLY
            ),
        )

    def __call__(self, *inputs: Any, **attributes: Any) -> Any:
        return self.function(*inputs, **attributes)

    def add_to(self, domain: c.OrtCustomOpDomain) -> object:
        """Register with the runtime's domain. `Session` calls this."""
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
    Keyword-only parameters are the node's attributes, typed by their annotations. The function gets
    copies of its inputs, and may be called from several threads at once.

    Args:
        domain: The domain that its nodes name, which must not be empty.
        name: The operator type that its nodes name. By default, it is the function's name.
        inputs: The dtype of each positional parameter; `str` for strings.
        outputs: The dtype of each result.

    Returns:
        A decorator, which gives an `Operator` for `Session(operators=[...])`.

    Raises:
        InputError: The function's parameters do not fit the declaration.

    Examples:
        >>> @ort.operator(domain="demo", inputs=[np.float32], outputs=[np.float32])
        ... def Scale(x, *, factor: float):
        ...     return x * factor
        >>> graph = ort.Graph()
        >>> y = graph.node("Scale", graph.input("x", np.float32), domain="demo", factor=3.0)
        >>> _ = graph.output(y, np.float32)
        >>> ort.Session(graph, operators=[Scale])([1, 2])[y]
        array([3., 6.], dtype=float32)
    """

    def decorate(function: Callable[..., Any]) -> Operator:
        own_name = getattr(function, "__name__", "")
        return Operator(function, domain, name or own_name, inputs, outputs)

    return decorate


def _as_dtypes(what: str, dtypes: Iterable[DTypeLike]) -> tuple[DType, ...]:
    if not isinstance(dtypes, Iterable):
        raise refusal(what, "a list of dtypes", dtypes)
    return tuple(map(canonical, dtypes))


def _attribute(function: Callable[..., Any], parameter: inspect.Parameter) -> Attribute:
    function = inspect.unwrap(function.func if isinstance(function, partial) else function)
    names = getattr(function, "__globals__", None) or vars(inspect.getmodule(function) or sys)
    try:
        kind = _plain_type(parameter.annotation, names)
    except (NameError, AttributeError, SyntaxError) as error:
        raise InputError(
            f"Cannot read the type of attribute {parameter.name!r}: {error}."
        ) from None
    if kind not in list(ATTRIBUTE_READERS):  # An annotation such as `[int]` cannot be hashed.
        raise InputError(
            f"Annotate attribute {parameter.name!r} as int, bool, float, str, bytes, list[int], "
            "list[float] or numpy.ndarray."
        )
    return Attribute(parameter.name, kind, required=parameter.default is parameter.empty)


def _plain_type(kind: Any, names: dict[str, Any]) -> object:
    """An annotation as `ATTRIBUTE_READERS` spells it. `names` are those that a string may use."""
    origin, arguments = get_origin(kind), [each for each in get_args(kind) if each is not NoneType]
    if isinstance(kind, str | ForwardRef):
        inner = (ForwardRef(kind) if isinstance(kind, str) else kind).evaluate(globals=names)
    elif isinstance(kind, TypeAliasType):
        inner = kind.__value__
    elif isinstance(origin, TypeAliasType):
        inner = origin.__value__[get_args(kind)]
    elif origin is Annotated or (origin is Union and len(arguments) == 1):
        inner = arguments[0]
    elif origin in (list, tuple, Sequence) and arguments:
        return GenericAlias(list, _plain_type(arguments[0], names))
    else:
        return np.ndarray if origin is np.ndarray else kind
    return _plain_type(inner, names)
