"""What a search may change, and between which values."""

import dataclasses
import itertools
import json
import math
import os
from collections.abc import Mapping
from typing import Any

from vibe_rl.algorithms.registry import algorithm_of, built_in_parent
from vibe_rl.configs.formats.documents import read_document
from vibe_rl.configs.layers import dotted, placed, plain_name
from vibe_rl.configs.overrides import field_kinds, flattened, override
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.errors import UsageError
from vibe_rl.experiments.tuning.default_spaces import DEFAULT_SPACES
from vibe_rl.options import convert, suggestion
from vibe_rl.plotting.groups import format_setting

FORMAT_VERSION = 1
MAX_SETTINGS = 64
MAX_CHOICES = 1000
MAX_CHOICES_IN_ALL = 5000
MAX_STEPS = 10**9
_MAX_GRID = 10_000

# The others choose the seed, say how a run is scored and stored, or place it on devices.
_RUNNER_FIELDS = ("total_timesteps", "buffer_size", "warmup_steps", "num_envs", "frame_stack")
_FORMS = (
    "a list of choices, such as [32, 64], or a range, such as {low: 1e-5, high: 1e-2, log: true}"
)


@dataclasses.dataclass(frozen=True)
class Range:
    """Whole numbers if its ends are, and both ends included."""

    low: float
    high: float
    log: bool = False
    step: float | None = None

    def __str__(self) -> str:
        scale = " on a log scale" if self.log else f" in steps of {self.step}" if self.step else ""
        return f"from {format_setting(self.low)} to {format_setting(self.high)}{scale}"

    def suggest(self, trial: Any, key: str) -> Any:
        if isinstance(self.low, int):
            return trial.suggest_int(key, self.low, self.high, log=self.log, step=self.step or 1)
        return trial.suggest_float(key, self.low, self.high, log=self.log, step=self.step)

    def nearest(self, value: Any) -> Any:
        """What Optuna would store for the closest value to `value`."""
        value = min(max(value, self.low), self.high) if _is_number(value) else self.low
        if self.step:
            value = min(self.low + round((value - self.low) / self.step) * self.step, self.high)
        return type(self.low)(value)

    def value_of(self, stored: Any) -> Any:
        return stored

    def holds(self, value: Any) -> bool:
        return _is_number(value) and math.isclose(self.nearest(value), value)

    def examples(self) -> tuple[Any, ...]:
        return self.nearest((self.low + self.high) / 2), self.low, self.high


@dataclasses.dataclass(frozen=True)
class Choice:
    choices: tuple[Any, ...]

    def __str__(self) -> str:
        return f"one of {' | '.join(map(format_setting, self.choices))}"

    @property
    def _stored(self) -> list[Any]:
        """Optuna keeps only plain values."""
        nested = list | tuple | dict
        return [json.dumps(item) if isinstance(item, nested) else item for item in self.choices]

    def suggest(self, trial: Any, key: str) -> Any:
        return self.value_of(trial.suggest_categorical(key, self._stored))

    def nearest(self, value: Any) -> Any:
        def distance(item: Any) -> float:
            if _is_number(item) and _is_number(value):
                return abs(item - value)
            return 0 if item == value else math.inf

        return self._stored[self.choices.index(min(self.choices, key=distance))]

    def value_of(self, stored: Any) -> Any:
        return self.choices[self._stored.index(stored)]

    def holds(self, value: Any) -> bool:
        return value in self.choices

    def examples(self) -> tuple[Any, ...]:
        return self.choices


Space = dict[str, Range | Choice]
SpaceSource = Mapping[str, Any] | str | os.PathLike[str] | None


def read_space(source: SpaceSource, config: TrainConfig) -> Space:
    """From a file, a dict shaped like one, or with None, the algorithm's default."""
    if source is None:
        algorithm = algorithm_of(config.algo)
        if (parent := built_in_parent(algorithm.agent)) is None:
            raise UsageError(
                f"{algorithm.name} has no default search space. Give one with --space FILE."
            )
        source = DEFAULT_SPACES[parent.name]
    table = dotted(read_document(source) if isinstance(source, str | os.PathLike) else source)
    with placed(table.places.get("format_version")):
        version = convert(table.pop("format_version", FORMAT_VERSION), int, "format_version")
        if version != FORMAT_VERSION:
            raise UsageError(
                f"format_version is {version}, and this vibe-rl reads {FORMAT_VERSION}."
            )
    if not 1 <= len(table) <= MAX_SETTINGS:
        raise UsageError(
            f"A search space has 1 to {MAX_SETTINGS} settings, but {table.source} has "
            f"{len(table)}. One looks like algo.lr: {{low: 1e-5, high: 1e-2, log: true}}"
        )
    if (choices := sum(map(_count_choices, table.values()))) > MAX_CHOICES_IN_ALL:
        raise UsageError(
            f"{table.source} has {choices:,} choices in all, and the limit is "
            f"{MAX_CHOICES_IN_ALL:,}. Give ranges in place of long lists."
        )
    # Each choice is checked in a config of its own, which the other options would only slow down.
    config = dataclasses.replace(config, env_kwargs={})
    space = {}
    for key in sorted(table):  # The order of the lines must not change the search.
        with placed(table.places.get(key)):
            space[key] = _dimension(key, table[key], config)
    return space


def space_record(space: Space) -> dict[str, Any]:
    """JSON values that `read_space` reads back."""
    return json.loads(json.dumps({key: dataclasses.asdict(one) for key, one in space.items()}))


def grid(space: Space) -> list[tuple[Any, ...]]:
    """Every combination as Optuna stores it, if the space has only choices and not too many."""
    lists = [one._stored for one in space.values() if isinstance(one, Choice)]
    if len(lists) < len(space) or math.prod(map(len, lists)) > _MAX_GRID:
        return []
    return list(itertools.product(*lists))


def _count_choices(given: Any) -> int:
    lists = given.values() if isinstance(given, Mapping) else [given]
    return sum(len(items) for items in lists if isinstance(items, list | tuple))


def _dimension(key: str, given: Any, config: TrainConfig) -> Range | Choice:
    section, _, field = key.partition(".")
    if key not in field_kinds(config) and not (section == "env_kwargs" and field):
        override(config, {key: None})  # It names the closest setting.
    if section not in ("algo", "env_kwargs") and (
        section != "runner" or field not in _RUNNER_FIELDS
    ):
        raise UsageError(
            f"{key} cannot be searched. A space takes algo.*, env_kwargs.* and, of runner.*, "
            f"{', '.join(_RUNNER_FIELDS)}."
        )
    if isinstance(given, list | tuple):
        return _choice(key, given, config)
    if not isinstance(given, Mapping):
        raise UsageError(f"{key} is {given!r:.60}, but takes {_FORMS}.")
    fields = {plain_name(name): value for name, value in given.items()}
    if len(fields) < len(given):
        raise UsageError(f"{key} has the same field twice.")
    if list(fields) == ["choices"] and isinstance(fields["choices"], list | tuple):
        return _choice(key, fields["choices"], config)
    known = [field.name for field in dataclasses.fields(Range)]
    for name in fields:
        if name not in known:
            raise UsageError(f"A range of {key} has no {name:.40}. {suggestion(name, known)}")
    return _range(key, fields, config)


def _choice(key: str, items: Any, config: TrainConfig) -> Choice:
    if not 1 <= len(items) <= MAX_CHOICES:
        raise UsageError(f"{key} takes 1 to {MAX_CHOICES:,} choices, but has {len(items):,}.")
    choice = Choice(tuple(_typed(key, item, config) for item in items))
    if len(set(choice._stored)) < len(items):
        raise UsageError(f"{key} has the same choice twice.")
    return choice


def _range(key: str, fields: dict[str, Any], config: TrainConfig) -> Range:
    if fields.get("low") is None or fields.get("high") is None:
        raise UsageError(f"{key} lacks low or high. It takes {_FORMS}.")
    low, high = (_typed(key, fields[end], config) for end in ("low", "high"))
    if not (_is_number(low) and _is_number(high)):
        raise UsageError(f"{key} is not a number, so it takes a list of choices and no range.")
    kind = int if isinstance(low, int) and isinstance(high, int) else float
    log = convert(fields.get("log", False), bool, f"log of {key}")
    step = convert(fields.get("step"), kind | None, f"step of {key}")
    if low >= high:
        raise UsageError(f"low of {key} is {low}, which is not below its high of {high}.")
    if log and (low <= 0 or step is not None):
        raise UsageError(f"With log, {key} needs a low above 0, and no step.")
    if step is not None:
        steps = (high - low) / step if step > 0 else math.inf
        if step > 0 and steps > MAX_STEPS:
            raise UsageError(f"step of {key} is {step}, which gives over {MAX_STEPS:,} values.")
        if not (math.isfinite(steps) and math.isclose(steps, round(steps))):
            raise UsageError(f"step of {key} is {step}, which does not lead from {low} to {high}.")
    return Range(kind(low), kind(high), log, step)


def _typed(key: str, value: Any, config: TrainConfig) -> Any:
    """As the setting would hold it. What it would refuse is refused."""
    return flattened(override(config, {key: value}, scale=False))[key]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
