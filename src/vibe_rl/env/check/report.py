"""What a check has found."""

import dataclasses
import reprlib
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import numpy as np

Level = Literal["error", "warning", "note"]


class CannotContinue(Exception):
    """A fault after which there is no next step. The message names the cause and the fix."""


class Finding(NamedTuple):
    level: Level
    place: str
    message: str


@dataclasses.dataclass
class Report:
    """Holds each kind of fault once, with the place where it first happened."""

    facts: dict[str, str] = dataclasses.field(default_factory=dict)
    findings: dict[Hashable, Finding] = dataclasses.field(default_factory=dict)
    place: str = ""
    """Where play has got to, such as "episode 2, step 7"."""

    def add(self, level: Level, kind: Hashable, message: str) -> None:
        self.findings.setdefault(kind, Finding(level, self.place, message))

    def error(self, kind: Hashable, message: str) -> None:
        self.add("error", kind, message)

    def count(self, level: Level) -> int:
        return sum(finding.level == level for finding in self.findings.values())


def shown(value: Any) -> str:
    """A value on one short line."""
    if isinstance(value, np.ndarray | np.generic):
        return " ".join(np.array2string(np.asarray(value), threshold=8, separator=", ").split())
    return " ".join(reprlib.repr(value).split())


def described(value: Any) -> str:
    """A value together with its type, for where the type is what is wrong."""
    if isinstance(value, np.ndarray | np.generic):
        shape = f" of shape {value.shape}" if value.shape else ""
        return f"{shown(value)} ({value.dtype}{shape})"
    return "None" if value is None else f"{shown(value)} ({type(value).__name__})"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
