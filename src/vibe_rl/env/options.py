"""Checks the options that a user passes to an environment."""

import dataclasses
import inspect
import numbers
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from vibe_rl.errors import UsageError
from vibe_rl.options import EXPECTED, MAX_FLOAT, check_range, convert, listed, refusal, suggestion

# Values end up in int32 and float32 arrays.
_LARGEST = {int: 2**31 - 1, float: MAX_FLOAT}


def unknown_id(suite: str, name: str, known: Collection[str]) -> UsageError:
    """The error for an id that another suite does not have."""
    hint = suggestion(name, sorted(known), listing=False) or f"Its ids are {listed(sorted(known))}."
    return UsageError(f"{suite} has no environment {name}. {hint}")


def unknown_option(env_id: str, name: str, known: Collection[str]) -> UsageError:
    """The error for an option that the environment does not take."""
    offer = f"Its options are {', '.join(sorted(known))}." if known else "It takes no options."
    hint = f"{suggestion(name, known, listing=False)} {offer}".lstrip()
    return UsageError(f"{env_id} has no option {name!r}. {hint}")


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
        checked = {
            name: checked_field(env_id, fields[name], value) for name, value in changes.items()
        }
        return dataclasses.replace(params, **checked)
    if isinstance(params, dict):
        return {**params, **changes}
    return params._replace(**changes)  # type: ignore[union-attr]


def checked_field(env_id: str, field: dataclasses.Field[Any], value: Any) -> Any:
    """`value`, checked if the field is a number or a switch that `option` made."""
    if "at_least" not in field.metadata or field.type not in EXPECTED:
        return value
    return checked_value(env_id, field.name, value, field.type, **field.metadata)


def checked_value(env_id: str, name: str, value: Any, kind: Any, **limits: Any) -> Any:
    """The option `name` as a `kind`, which is bool, int or float.

    Text is refused, unlike in a config, because a constructor may get the same value unconverted.
    """
    label = f"Option {name} of {env_id}"
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, numbers.Real) or isinstance(value, bool) != (kind is bool):
        raise refusal(label, EXPECTED[kind], value)
    check_range(value, limits, label)
    if kind in _LARGEST and abs(value) > _LARGEST[kind]:  # type: ignore[operator]
        raise refusal(label, f"at most {_LARGEST[kind]:.10g} in size", value)
    return convert(value, kind, label)
