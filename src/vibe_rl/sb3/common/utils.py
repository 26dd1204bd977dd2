"""Seeding, schedules and small checks, under the module name that Stable-Baselines3 gives them."""

import dataclasses
import importlib.metadata
import platform
import random
import sys
from collections.abc import Callable, Iterable, Sized
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import spaces

from vibe_rl.errors import UsageError
from vibe_rl.sb3.common.logger.logger import get_latest_run_id
from vibe_rl.sb3.common.logger.logger import logger_for as configure_logger
from vibe_rl.sb3.common.printing import say
from vibe_rl.version import __version__

__all__ = [
    "ConstantSchedule",
    "FloatSchedule",
    "LinearSchedule",
    "check_for_correct_spaces",
    "check_shape_equal",
    "configure_logger",
    "constant_fn",
    "explained_variance",
    "get_device",
    "get_latest_run_id",
    "get_linear_fn",
    "get_schedule_fn",
    "get_system_info",
    "is_vectorized_box_observation",
    "is_vectorized_dict_observation",
    "is_vectorized_discrete_observation",
    "is_vectorized_multibinary_observation",
    "is_vectorized_multidiscrete_observation",
    "is_vectorized_observation",
    "obs_as_tensor",
    "safe_mean",
    "set_random_seed",
    "should_collect_more_steps",
    "zip_strict",
]


def set_random_seed(seed: int, using_cuda: bool = False) -> None:
    """Seed Python's and NumPy's global generators, and torch's if the script has imported it."""
    random.seed(int(seed))
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
        if using_cuda:
            torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False


@dataclasses.dataclass(eq=False)
class LinearSchedule:
    """Goes from `start` to `end` in the first `end_fraction` of training."""

    start: float
    end: float
    end_fraction: float

    def __call__(self, progress_remaining: float) -> float:
        done = 1 - progress_remaining
        if done >= self.end_fraction:
            return self.end
        return self.start + (self.end - self.start) * done / self.end_fraction


@dataclasses.dataclass(eq=False)
class ConstantSchedule:
    val: float

    def __call__(self, _: float) -> float:
        return self.val


class FloatSchedule:
    """A number or a function of the remaining progress, as a function that gives a `float`."""

    def __init__(self, value_schedule: Any) -> None:
        if isinstance(value_schedule, Real):
            value_schedule = ConstantSchedule(float(value_schedule))
        elif isinstance(value_schedule, FloatSchedule):
            value_schedule = value_schedule.value_schedule
        elif not callable(value_schedule):
            raise UsageError(f"A schedule is a number or a function, not {value_schedule!r:.60}.")
        self.value_schedule: Callable[[float], float] = value_schedule

    def __call__(self, progress_remaining: float) -> float:
        return float(self.value_schedule(progress_remaining))

    def __repr__(self) -> str:
        return f"FloatSchedule({self.value_schedule})"


def get_linear_fn(start: float, end: float, end_fraction: float) -> Callable[[float], float]:
    return LinearSchedule(start, end, end_fraction)


constant_fn, get_schedule_fn = ConstantSchedule, FloatSchedule


def explained_variance(y_pred: np.ndarray, y_true: np.ndarray) -> float:
    """1 for a perfect prediction, 0 for a constant one, and NaN if `y_true` does not vary."""
    if np.ndim(y_pred) != 1 or np.ndim(y_true) != 1:
        raise UsageError(f"It takes two vectors, not {np.shape(y_pred)} and {np.shape(y_true)}.")
    total = np.var(y_true)
    return float(1 - np.var(np.subtract(y_true, y_pred)) / total) if total else np.nan


def safe_mean(arr: Sized) -> float:
    """The mean, or NaN with no warning if there are no values."""
    return float(np.asarray(arr).mean()) if len(arr) else np.nan


def zip_strict(*iterables: Iterable[Any]) -> Iterable[Any]:
    return zip(*iterables, strict=True)


def should_collect_more_steps(
    train_freq: Any, num_collected_steps: int, num_collected_episodes: int
) -> bool:
    counts = {"step": num_collected_steps, "episode": num_collected_episodes}
    if (unit := getattr(train_freq.unit, "value", None)) not in counts:
        raise UsageError(f"train_freq.unit must be a TrainFrequencyUnit, not {train_freq.unit!r}.")
    return counts[unit] < train_freq.frequency


def check_for_correct_spaces(env: Any, observation_space: Any, action_space: Any) -> None:
    for noun, wanted, found in (
        ("observation", observation_space, env.observation_space),
        ("action", action_space, env.action_space),
    ):
        if wanted != found:
            raise UsageError(f"The environment's {noun} space is {found}, and not {wanted}.")


def check_shape_equal(space1: Any, space2: Any) -> None:
    """Raise `AssertionError` unless the Boxes of the two, in any Dicts, have the same shapes."""
    if isinstance(space1, spaces.Dict):
        if not isinstance(space2, spaces.Dict) or set(space1) != set(space2):
            raise AssertionError(f"{space1} and {space2} do not have the same keys.")
        for key in space1:
            check_shape_equal(space1[key], space2[key])
    elif isinstance(space1, spaces.Box) and space1.shape != space2.shape:
        raise AssertionError(f"{space1} and {space2} do not have the same shape.")


def is_vectorized_observation(observation: Any, observation_space: Any) -> bool:
    """Whether it is a batch of observations, and not a single one."""
    if isinstance(observation_space, spaces.Dict):
        parts = observation_space.items()
        answers = {key: is_vectorized_observation(observation[key], part) for key, part in parts}
        if len(set(answers.values())) > 1:
            batches = [key for key, is_batch in answers.items() if is_batch]
            raise UsageError(f"Only the entries {batches} of the observation are batches.")
        return any(answers.values())
    if (single := observation_space.shape) is None:
        raise UsageError(f"The members of {observation_space} have no shape to tell a batch by.")
    if single not in ((shape := np.shape(observation)), shape[1:]):
        raise UsageError(
            f"The observation has shape {shape}. It needs the shape {single} of its space, "
            "with one more axis in front for a batch."
        )
    return shape != single


is_vectorized_box_observation = is_vectorized_dict_observation = is_vectorized_observation
is_vectorized_discrete_observation = is_vectorized_observation
is_vectorized_multibinary_observation = is_vectorized_observation
is_vectorized_multidiscrete_observation = is_vectorized_observation


def obs_as_tensor(obs: Any, device: Any = None) -> Any:
    """An observation as a policy's methods take it. They move it to their device themselves."""
    from vibe_rl.sb3.tensor import as_tensor

    return as_tensor(obs)


class _Device(str):
    @property
    def type(self) -> str:
        return self.partition(":")[0]


def get_device(device: Any = "auto") -> str:
    """The name of a device, with torch's `type`. "auto" and "cuda" need JAX to have a GPU."""
    name = "cuda" if device == "auto" else str(device)
    return _Device("cpu" if name.startswith("cuda") and not _has_gpu() else name)


def get_system_info(print_info: bool = True) -> tuple[dict[str, str], str]:
    """The versions to give in a bug report, as a dict and as text."""
    info = {"OS": platform.platform(), "Python": platform.python_version(), "vibe-rl": __version__}
    for package in ("JAX", "Numpy", "Cloudpickle", "Gymnasium"):
        info[package] = importlib.metadata.version(package)
    info["GPU Enabled"] = str(_has_gpu())
    text = "".join(f"- {name}: {value}\n" for name, value in info.items())
    if print_info:
        say(text)
    return info, text


def _has_gpu() -> bool:
    import jax

    return jax.default_backend() == "gpu"
