"""The keywords that shape a session, and their checked, frozen form."""

# ruff: noqa: RUF009  `_option` only wraps `dataclasses.field`.

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Literal, Protocol, Self, TypeAliasType, TypedDict, get_args, runtime_checkable

from ort_cffi.errors import InputError, unknown
from ort_cffi.loading.providers import OptionValue, Provider, ProviderChoice, as_setting, gather
from ort_cffi.loading.weights import SharedWeights
from ort_cffi.native import c
from ort_cffi.native.log import LogLevel
from ort_cffi.types.arguments import (
    as_choice,
    as_dict,
    as_file_name,
    as_flag,
    as_integer,
    as_list,
    as_path,
    as_text,
    as_thread_count,
    as_verbosity,
    refusal,
)
from ort_cffi.types.dtypes import Array
from ort_cffi.types.metadata import FrozenDict
from ort_cffi.types.paths import StrPath, absolute

type Check = Callable[[str, object], object]

type ExecutionMode = Literal["sequential", "parallel"]
type Optimization = Literal["none", "basic", "extended", "layout", "all"]
type Policy = Literal[
    "default",
    "prefer_cpu",
    "prefer_npu",
    "prefer_gpu",
    "max_performance",
    "max_efficiency",
    "min_overall_power",
]
DATA_FOLDER = "session.model_external_initializers_file_folder_path"
EXTERNAL_WEIGHTS = "session.optimized_model_external_initializers_file_name"
# With this, the runtime holds each weight until it has repacked them all. So it is set only for
# weights that are mapped, whose pages are the file's own.
PARALLEL_PREPACK = {"session.prepack.enable_parallel": "1"}
# A config entry of our own, which `compat` sets: an input that is declared [] takes any shape.
SCALARS_TAKE_ANY_SHAPE = "ort_cffi.scalars_take_any_shape"


@runtime_checkable
class CustomOperator(Protocol):
    """What loading needs of an `Operator`, which belongs to a layer above."""

    domain: str

    def add_to(self, domain: c.OrtCustomOpDomain) -> object:
        """Register with the runtime's domain, and give what that must keep alive."""


class SessionOptions(TypedDict, total=False):
    """The keywords of `Session` and `compile_model`. None means the default.

    A misspelt keyword raises `TypeError`, and a bad value raises an `OrtError`.

    Attributes:
        providers: The execution providers, best first: names, `Device`s, `Provider`s, or pairs of
            a name and its options. The CPU's comes last unless it is named.
        provider_options: Options for those providers, with keys such as "cuda.device_id".
        policy: Has the runtime choose the providers, in place of `providers`.
        threads: The size of a thread pool of the session's own, from 1 to 4,096. The default is
            `ORT_INTRA_OP_NUM_THREADS`, or else the usable cores.
        execution_mode: "parallel" runs independent nodes at the same time.
        inter_threads: How many nodes run at once in parallel mode.
        optimization: How far the graph is optimised. The default is "all".
        arena: Whether working memory is kept between runs, as it is by default. With "shared",
            sessions take turns with one pool of it.
        memory_pattern: Whether to keep a memory plan for each set of input shapes. It is off by
            default, since no plan is ever freed.
        deterministic: Whether providers must prefer kernels that give repeatable results.
        seed: Makes the random operators give the same series in every session that has this seed.
            A node that the model seeds keeps its own. A model that is saved keeps the seeds.
        dims: Sizes for dynamic dimensions, by name. One that the model lacks is ignored.
        denotations: The same, by denotation.
        outputs: The only outputs to keep, in this order, or inner values to end the model at. The
            nodes, weights and inputs that they do not need are dropped.
        last_position: Whether a decoder computes its `logits` for the last position alone, so that
            their shape is [batch, 1, vocabulary].
        expose: The names of inner values that become further outputs, after the model's own. With
            "all", every value that a node of the main graph gives does.
        initializers: Arrays that replace the model's, copied and applied before optimisation.
        weights: `SharedWeights`, of which many sessions hold one copy.
        data_dir: The folder of the model's external data.
        external_data: The bytes of the model's external data, by file name.
        map_weights: Whether to map external data instead of copying it, so that processes share
            its pages. The files must then stay as they are for as long as the session lives.
        save_optimized: Where to write the optimised model; in ORT format if it ends in ".ort".
        cache_dir: A folder that keeps the optimised graph, which makes later loads quicker.
        operators: `Operator`s, and paths of operator libraries.
        config: The runtime's session config entries. It ignores keys that it does not know.
        profile: True to record each node's time, or a prefix for the path of the trace file.
        name: Tags this session's messages in the log.
        log_level: The least severe message that this session logs.
        verbosity: How much it logs at the "verbose" level.

    Examples:
        >>> options: ort.SessionOptions = {"threads": 1, "dims": {"N": 8}}
        >>> ort.Session("relu.onnx", **options).inputs[0].shape
        (8, 16)
    """

    providers: Sequence[ProviderChoice] | None
    provider_options: Mapping[str, OptionValue] | None
    policy: Policy | None
    threads: int | None
    execution_mode: ExecutionMode | None
    inter_threads: int | None
    optimization: Optimization | None
    arena: bool | Literal["shared"] | None
    memory_pattern: bool | None
    deterministic: bool | None
    seed: int | None
    dims: Mapping[str, int] | None
    denotations: Mapping[str, int] | None
    outputs: Iterable[str] | str | None
    last_position: bool | None
    expose: Iterable[str] | str | None
    initializers: Mapping[str, object] | None
    weights: SharedWeights | None
    data_dir: StrPath | None
    external_data: Mapping[str, bytes] | None
    map_weights: bool | None
    save_optimized: StrPath | None
    cache_dir: StrPath | None
    operators: Sequence[CustomOperator | StrPath] | None
    config: Mapping[str, OptionValue] | None
    profile: bool | StrPath | None
    name: str | None
    log_level: LogLevel | None
    verbosity: int | None


def _option[T](default: T, check: Check) -> T:
    return field(default=default, metadata={"check": check})


def _one_of(alias: TypeAliasType) -> Check:
    return partial(as_choice, choices=get_args(alias.__value__))


def _dict_of(check: Check) -> Check:
    return lambda what, value: FrozenDict(as_dict(what, value, check))


def _as_given(_: str, value: object) -> object:
    return value


def _as_arena(what: str, value: object) -> object:
    return as_choice(what, value, ["shared"]) if isinstance(value, str) else as_flag(what, value)


def _as_profile(what: str, value: object) -> object:
    if isinstance(value, str | bytes | os.PathLike):
        return as_file_name(what, value)
    return as_flag(what, value)


def _as_names(what: str, value: object) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else as_list(what, value)
    return tuple(dict.fromkeys(as_text(what, name) for name in names))


def _as_outputs(what: str, value: object) -> object:
    if names := _as_names(what, value):
        return names
    raise InputError(f"{what} needs at least one name.")


def _as_exposed(what: str, value: object) -> object:
    return "all" if isinstance(value, str) and value == "all" else _as_names(what, value)


def _as_weights(what: str, value: object) -> object:
    if not isinstance(value, SharedWeights):
        raise refusal(what, "a SharedWeights (for arrays, use initializers=)", value)
    return value


def _as_bytes(what: str, value: object) -> bytes:
    try:
        return value if type(value) is bytes else bytes(memoryview(value))  # type: ignore[arg-type]
    except TypeError, ValueError:
        raise refusal(what, "bytes", value) from None


def _as_operators(what: str, value: object) -> object:
    is_one = isinstance(value, str) or not isinstance(value, Iterable)
    operators: list[CustomOperator | str] = []
    for each in [value] if is_one else as_list(what, value):
        if isinstance(each, CustomOperator):
            operators.append(each)
        elif isinstance(each, str | os.PathLike):
            # A name that is not a file here is left for the system's loader to find.
            name = as_file_name(what, each)
            operators.append(absolute(name) if os.path.exists(name) else name)
        else:
            raise InputError(f"{each!r} is not an operator; decorate it with @operator(...).")
    return tuple(dict.fromkeys(operators))


@dataclass(frozen=True, eq=False, repr=False)
class Options:
    """`SessionOptions`, in a form that the caller's later changes, or `chdir`, cannot alter."""

    # These two are completed elsewhere: by `from_keywords`, and by the recipe, from the model.
    providers: tuple[Provider, ...] = _option((), _as_given)
    initializers: Mapping[str, Array] = _option(FrozenDict(), _dict_of(_as_given))

    policy: Policy | None = _option(None, _one_of(Policy))
    threads: int | None = _option(None, as_thread_count)
    execution_mode: ExecutionMode = _option("sequential", _one_of(ExecutionMode))
    inter_threads: int | None = _option(None, as_thread_count)
    optimization: Optimization | None = _option(None, _one_of(Optimization))
    arena: bool | Literal["shared"] = _option(True, _as_arena)
    memory_pattern: bool = _option(False, as_flag)
    deterministic: bool = _option(False, as_flag)
    seed: int | None = _option(None, partial(as_integer, least=-(2**63), most=2**64 - 1))
    dims: Mapping[str, int] = _option(FrozenDict(), _dict_of(as_integer))
    denotations: Mapping[str, int] = _option(FrozenDict(), _dict_of(as_integer))
    outputs: tuple[str, ...] = _option((), _as_outputs)
    last_position: bool = _option(False, as_flag)
    expose: tuple[str, ...] | Literal["all"] = _option((), _as_exposed)
    weights: SharedWeights | None = _option(None, _as_weights)
    data_dir: str | None = _option(None, as_path)
    external_data: Mapping[str, bytes] = _option(FrozenDict(), _dict_of(_as_bytes))
    map_weights: bool = _option(False, as_flag)
    save_optimized: str | None = _option(None, as_path)
    cache_dir: str | None = _option(None, as_path)
    operators: tuple[CustomOperator | str, ...] = _option((), _as_operators)
    config: Mapping[str, str] = _option(FrozenDict(), _dict_of(as_setting))
    profile: bool | str = _option(False, _as_profile)
    name: str | None = _option(None, as_text)
    log_level: LogLevel | None = _option(None, _one_of(LogLevel))
    verbosity: int = _option(0, as_verbosity)

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, object]) -> Self:
        for key in keywords:
            if key not in SessionOptions.__annotations__:
                raise TypeError(unknown("session option", key, SessionOptions.__annotations__))
        checked = {
            option.name: option.metadata["check"](f"{option.name}=", keywords[option.name])
            for option in fields(cls)
            if keywords.get(option.name) is not None
        }
        choices = checked.get("providers", ())
        checked["providers"] = gather(choices, keywords.get("provider_options"))
        if "policy" in checked and choices:
            raise InputError("Give either providers or a policy that chooses them, not both.")
        config = dict(checked.get("config", {}))
        if folder := config.pop(DATA_FOLDER, None):  # We read those files, so we must know of it.
            checked["config"] = FrozenDict(config)
            checked.setdefault("data_dir", absolute(folder))
        return cls(**checked)

    def to_keywords(self) -> dict[str, object]:
        """Those that differ from the default, as plain data that `from_keywords` takes."""
        keywords: dict[str, object] = {}
        for option in fields(self):
            if (value := getattr(self, option.name)) != option.default:
                keywords[option.name] = dict(value) if isinstance(value, Mapping) else value
        if self.policy:
            del keywords["providers"]
        return keywords

    @property
    def replaced_weights(self) -> dict[str, Array]:
        """Every array that takes the place of one of the model's initializers."""
        return {**(self.weights.arrays if self.weights else {}), **self.initializers}

    @property
    def writes_model(self) -> bool:
        return bool(self.save_optimized) or self.config.get("ep.context_enable") == "1"

    def once_optimized(self) -> Self:
        """What is left to apply to a graph that the runtime has saved with these options."""
        config = {**PARALLEL_PREPACK, **self.config}
        return replace(self, optimization="none", dims={}, denotations={}, config=config)
