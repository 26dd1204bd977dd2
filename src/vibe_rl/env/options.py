"""Checks the options that a user passes to an environment."""

import dataclasses
import difflib
import inspect
import math
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from vibe_rl.errors import UsageError

# Values end up in int32 and float32 arrays.
_LARGEST = {int: 2**31 - 1, float: float(np.finfo(np.float32).max)}


def option(
    default: Any,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    static: bool = False,
) -> Any:
    """A field of a params dataclass whose type and range `replace_params` checks.

    JAX never traces a `static` field, so it may decide a shape.
    """
    metadata = {"option": (at_least, above, at_most), "static": static}
    return dataclasses.field(default=default, metadata=metadata)


def did_you_mean(word: str, candidates: Iterable[str]) -> str:
    """A sentence that offers the close matches, with a space in front; empty if there are none."""
    by_lower_case = {candidate.lower(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=3, cutoff=0.7)
    if not matches:
        return ""
    return f" Did you mean {' or '.join(by_lower_case[match] for match in matches)}?"


def unknown_option(env_id: str, name: str, known: Collection[str]) -> UsageError:
    """The error for an option that the environment does not take."""
    offer = f"Its options are {', '.join(sorted(known))}." if known else "It takes no options."
    return UsageError(f"{env_id} has no option {name!r}.{did_you_mean(name, known)} {offer}")


@dataclasses.dataclass(frozen=True)
class Constructor:
    """The keyword arguments that a class or function takes."""

    names: frozenset[str]
    required: frozenset[str]
    takes_any: bool

    @classmethod
    def of(cls, creator: Callable[..., Any]) -> "Constructor":
        """Read the signature of `creator`, without calling it."""
        if isinstance(creator, type) and _has_no_initialiser(creator):
            return cls(frozenset(), frozenset(), takes_any=False)
        try:
            parameters = inspect.signature(creator).parameters.values()
        except (TypeError, ValueError):  # Compiled extensions may have no signature.
            return cls(frozenset(), frozenset(), takes_any=True)
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        return cls(
            names=frozenset(p.name for p in named),
            required=frozenset(p.name for p in named if p.default is p.empty),
            takes_any=any(p.kind is p.VAR_KEYWORD for p in parameters),
        )

    def takes(self, name: str) -> bool:
        """Whether a keyword argument called `name` is accepted."""
        return self.takes_any or name in self.names

    def check_required(self, env_id: str, given: Collection[str]) -> None:
        """Refuse a call that would lack an argument."""
        if missing := sorted(self.required.difference(given)):
            raise UsageError(
                f"{env_id} needs a value for {', '.join(missing)}. "
                f"Pass it as an option, as in --env-kwargs {missing[0]}=VALUE."
            )


def _has_no_initialiser(cls: type) -> bool:
    # A Protocol lends its subclasses an `__init__(*args, **kwargs)` that in fact takes nothing.
    return not any(
        "__init__" in vars(base) or "__new__" in vars(base)
        for base in cls.__mro__
        if base.__module__ not in ("builtins", "typing") and not vars(base).get("_is_protocol")
    )


def param_names(params: Any) -> list[str]:
    """The fields of a dataclass, a NamedTuple or a dict. Other params have none."""
    if dataclasses.is_dataclass(params):
        return [field.name for field in dataclasses.fields(params) if field.init]
    if isinstance(params, dict):
        return [name for name in params if isinstance(name, str)]
    return list(getattr(params, "_fields", ()))


def param_changes(
    env_id: str, params: Any, constructor: Constructor, kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """The `kwargs` that name a field of `params`. All others must be for the constructor."""
    fields = param_names(params)
    for name in kwargs:
        if name not in fields and not constructor.takes(name):
            raise unknown_option(env_id, name, {*fields, *constructor.names})
    return {name: value for name, value in kwargs.items() if name in fields}


def replace_params(env_id: str, params: Any, changes: Mapping[str, Any]) -> Any:
    """A copy of `params` with `changes`, whose names are all among `param_names(params)`."""
    if not changes:
        return params
    if dataclasses.is_dataclass(params) and not isinstance(params, type):
        fields = {field.name: field for field in dataclasses.fields(params)}
        checked = {name: _checked(env_id, fields[name], value) for name, value in changes.items()}
        return dataclasses.replace(params, **checked)
    if isinstance(params, dict):
        return {**params, **changes}
    return params._replace(**changes)  # type: ignore[union-attr]


def _checked(env_id: str, field: dataclasses.Field[Any], value: Any) -> Any:
    if "option" not in field.metadata:
        return value
    return checked_value(env_id, field.name, value, type(field.default), *field.metadata["option"])


def checked_value(
    env_id: str,
    name: str,
    value: Any,
    kind: Any,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
) -> Any:
    """The option `name` as a `kind`, which is bool, int or float."""

    def refuse(wanted: str) -> UsageError:
        return UsageError(f"Option {name} of {env_id} must be {wanted}, not {value!r}.")

    is_bool = isinstance(value, bool | np.bool_)
    if kind is bool:
        if not is_bool:
            raise refuse("true or false")
        return bool(value)

    number: Any = value
    wanted = "a whole number" if kind is int else "a finite number"
    if is_bool or not isinstance(value, numbers.Real) or not -math.inf < number < math.inf:
        raise refuse(wanted)
    if kind is int and number != int(number):
        raise refuse(wanted)
    if at_least is not None and number < at_least:
        raise refuse(f"at least {at_least}")
    if above is not None and number <= above:
        raise refuse(f"above {above}")
    if at_most is not None and number > at_most:
        raise refuse(f"at most {at_most}")
    if abs(number) > _LARGEST[kind]:
        raise refuse(f"at most {_LARGEST[kind]:.10g} in size")
    return kind(number)
