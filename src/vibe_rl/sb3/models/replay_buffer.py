"""`model.replay_buffer`: the model's own replay, with Stable-Baselines3's methods."""

import functools
from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Discrete

from vibe_rl.algorithms.replay.base import Replay
from vibe_rl.algorithms.replay.ring import RingReplay
from vibe_rl.errors import UsageError
from vibe_rl.options import whole_number
from vibe_rl.policy.arguments import checked_batch
from vibe_rl.sb3 import archive
from vibe_rl.sb3.common import buffers
from vibe_rl.sb3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from vibe_rl.sb3.learning.session import REPLAY
from vibe_rl.sb3.tensor import as_array, as_tensor
from vibe_rl.spaces.actions import blank_action
from vibe_rl.spaces.layout import each_array, packed, unpacked
from vibe_rl.trees import by_name
from vibe_rl.types import Transition

_ARRAYS = "observations", "next_observations", "actions", "rewards", "dones", "timeouts"


@functools.partial(jax.jit, static_argnums=(2, 3))
def _drawn(replay: Replay, key: Any, count: int, n_step: int, gamma: float) -> Any:
    first, second = jax.random.split(key)
    return replay.get(replay.draw(first, count), n_step, gamma, second)


class ReplayBuffer(buffers.ReplayBuffer):
    _model: Any

    def __init__(self, model: Any) -> None:
        vars(self)["_model"] = model

    def __setattr__(self, name: str, value: Any) -> None:
        raise UsageError(
            f"Assigning replay_buffer.{name} would have no effect. Assign the model's own "
            "arguments, such as model.gamma, or call add or load_replay_buffer."
        )

    def __getattr__(self, name: str) -> Any:
        """The arrays are read-only copies, [buffer_size, n_envs, ...]."""
        if name in ("n_envs", "observation_space", "action_space"):
            return getattr(self._model, name)
        if name not in _ARRAYS:
            raise AttributeError(f"The replay buffer has no {name}. It has add, sample and size.")
        data, shape = self._ring(name).data, (self.buffer_size, self.n_envs)
        columns = data.obs, data.next_obs, self._actions(data), data.reward, data.ended
        column = (*columns, data.truncated & ~data.terminated)[_ARRAYS.index(name)]

        def by_env(values: Any) -> np.ndarray:
            array = np.array(values[: np.prod(shape)], "float32" if name in _ARRAYS[3:] else None)
            array.setflags(write=False)
            return array.reshape(shape + array.shape[1:])

        found = each_array(by_env, column)
        return self._nested(found) if name in _ARRAYS[:2] else found

    @property
    def buffer_size(self) -> int:
        """The steps that it can hold for each environment."""
        return max(int(self._model.buffer_size) // self.n_envs, 1)

    @property
    def pos(self) -> int:
        return int(self._ring("pos").position) // self.n_envs if self.full else self.size()

    @property
    def full(self) -> bool:
        return self.size() >= self.buffer_size

    def size(self) -> int:
        """The steps that are stored for each environment."""
        model, session = self._model, self._model._session
        if session is None:
            return _size(model._stored) // model.n_envs
        task = session.plan.agent.task
        stored = _size(by_name(session.state)) // task.num_envs
        return min(stored + session.waiting, max(stored, task.buffer_size // task.num_envs))

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        """Store one step of each environment. A Box's `action` runs from -1 to 1."""
        session, count = self._session(), self.n_envs
        space = session.agent.task.flat_action_space
        blank, action = blank_action(space), self._rows("action", action, blank_action(space).shape)
        if isinstance(space, Discrete):
            action = action - space.start
            if not np.isin(action, np.arange(space.n)).all():
                raise UsageError(f"replay_buffer.add got an action that is not in {space}.")
        done = self._rows("done", done, ()).astype(bool)
        if len(infos) != count:
            raise UsageError(f"replay_buffer.add needs a list of {count} infos.")
        cut = done & [bool(info.get("TimeLimit.truncated")) for info in infos]
        obs, next_obs = self._packed("obs", obs), self._packed("next_obs", next_obs)
        reward = self._rows("reward", reward, ()).astype(np.float32)
        step = Transition(obs, action.astype(blank.dtype), reward, next_obs, done & ~cut, cut)
        session.add_to_replay(jax.tree.map(lambda x: x[None], step))

    def extend(self, *columns: Any) -> None:
        """`add` for each row of its arguments."""
        for row in zip(*columns, strict=True):
            self.add(*row)

    def sample(self, batch_size: int, env: Any = None) -> Any:
        """Random steps, as tensors. They are raw, as is all that a `VecNormalize` `env` gives."""
        session, count = self._session(), whole_number("batch_size", batch_size, 1)
        if not self.size():
            raise UsageError("The replay buffer is empty. Call learn or add first.")
        stored = _size(by_name(session.state))
        replay = session.state.learner.replay if stored else session.whole_replay()
        config, key = session.agent.config, self._model._rng.integers(2**32, size=2, dtype="uint32")
        steps, discount = jax.device_get(_drawn(replay, key, count, config.n_step, config.gamma))
        obs, next_obs = self._nested(steps.obs), self._nested(steps.next_obs)
        ends, rewards = steps.terminated[:, None].astype(np.float32), steps.reward[:, None]
        kind = DictReplayBufferSamples if isinstance(obs, dict) else ReplayBufferSamples
        found = kind(*as_tensor((obs, self._actions(steps), next_obs, ends, rewards)))
        return (
            found._replace(discounts=as_tensor(discount[:, None])) if config.n_step > 1 else found
        )

    def reset(self) -> None:
        """Drop every step."""
        self._model._check_idle("empty the replay buffer")
        self._session().empty_replay()

    def _session(self) -> Any:
        return self._model._session if self._model._learning else self._model._settled()

    def _ring(self, name: str) -> RingReplay:
        replay = self._session().whole_replay()
        if not isinstance(ring := getattr(replay, "inner", replay), RingReplay):
            raise AttributeError(f"A replay buffer of images has no {name}. Call sample.")
        return ring

    def _nested(self, obs: Any) -> Any:
        return self._model._session.agent.task.layout.nest(unpacked(obs).parts)

    def _actions(self, steps: Transition) -> np.ndarray:
        actions = np.reshape(steps.action, (len(steps.action), -1))
        return actions + getattr(self._model._session.agent.task.flat_action_space, "start", 0)

    def _rows(self, name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
        array, shape = np.asarray(as_array(value)), (self.n_envs, *shape)
        if array.size != np.prod(shape) or not np.isfinite(array).all():
            raise UsageError(
                f"replay_buffer.add needs finite numbers of the shape {shape} for {name}, but got "
                f"{array!r:.60}."
            )
        return array.reshape(shape)

    def _packed(self, name: str, obs: Any) -> Any:
        task = self._model._session.agent.task
        pairs = zip(task.layout.parts, task.layout.pick(obs), strict=True)
        batch = task.layout.nest([self._rows(name, x, part.space.shape) for part, x in pairs])
        parts, mask = unpacked(checked_batch(task, batch, None, np)[0])
        if (spec := unpacked(task.observation_spec).mask) is not None and mask is None:
            mask = np.ones((self.n_envs, *spec.shape), bool)
        return packed(parts, None if spec is None else mask)


def _size(arrays: archive.Arrays) -> int:
    names = (f"{REPLAY}{name}" for name in ("size", "inner.size", "is_step"))
    return int(np.sum(next((arrays[name] for name in names if name in arrays), 0)))
