"""What the models share. They translate names, and the native agents do the work."""

import inspect
import os
import time
import weakref
from typing import Any, Self

import jax
import numpy as np

from vibe_rl.errors import UsageError
from vibe_rl.options import convert
from vibe_rl.policy.file import Origin
from vibe_rl.policy.sb3_zip import is_sb3_zip
from vibe_rl.sb3 import archive
from vibe_rl.sb3.common.utils import get_system_info, set_random_seed
from vibe_rl.sb3.common.vec_env.convert import as_vec_env
from vibe_rl.sb3.learning.loop import Learning
from vibe_rl.sb3.models import saving
from vibe_rl.sb3.models.arguments import bound, check_overrides, defaults_of
from vibe_rl.sb3.models.loading import our_model, their_model
from vibe_rl.sb3.models.settling import Settling
from vibe_rl.sb3.policies.base import (
    BasePolicy,
    policy_class,
)
from vibe_rl.sb3.policies.networks import NETWORKS

_LOG_INTERVALS = {
    "ppo": 1,
    "ppo_lstm": 1,
    "a2c": 100,
}  # In rollouts. The others log every fourth episode.


class Model(Settling):
    """Each argument is also an attribute. A change to one holds from the next rollout or update."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        check_overrides(cls)
        if hasattr(cls, "algorithm") and cls.__init__ is Model.__init__:
            kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
            fields = [inspect.Parameter(name, kind) for name in ("policy", "env")]
            for name, default in defaults_of(cls.algorithm).items():
                fields.append(inspect.Parameter(name, kind, default=default))
            cls.__signature__ = inspect.Signature(fields)  # type: ignore[attr-defined]

    def __init__(self, policy: Any, env: Any, *args: Any, **kwargs: Any) -> None:
        vars(self).update(bound(type(self).__name__, defaults_of(self.algorithm), args, kwargs))
        self.policy_class = policy_class(policy, self.policy_aliases)
        super().__init__()
        # From NumPy's global generator, so that `set_random_seed` makes an unseeded script repeat.
        self._seed = convert(
            np.random.randint(2**31) if self.seed is None else self.seed, int, "seed"
        )
        self._rng = np.random.default_rng(self._seed % 2**32)
        self._settled_settings, self._given_notices = {}, set()
        self._wishes = self._normalization = self._policy = None
        self._stored = {}
        self._session, self._assigned = None, True  # From here on, assignments are checked.
        if env is not None:
            self.set_env(env)

    @property
    def policy(self) -> BasePolicy:
        """A copy of the current policy."""
        session = self._session
        if self._link:
            self._link.push()
        if session and (self._policy is None or self._policy[0] != (session, session.version)):
            weights = jax.tree.map(np.array, session.state.policy)
            self._keep_policy(session.plan.agent, weights, Origin(step=self.num_timesteps))
        if self._policy is None:
            raise UsageError("The model has no environment yet. Call set_env.")
        return self._policy[1]

    def __getattr__(self, name: str) -> Any:
        if name not in NETWORKS:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.policy, name)

    @property
    def observation_space(self) -> Any:
        return (self.env or self.policy).observation_space

    @property
    def action_space(self) -> Any:
        return (self.env or self.policy).action_space

    @property
    def lr_schedule(self) -> Any:
        rate = self.learning_rate
        return rate if callable(rate) else lambda _: rate

    @lr_schedule.setter
    def lr_schedule(self, schedule: Any) -> None:
        self.learning_rate = schedule

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the model, the environments' next reset, and Python's and NumPy's generators."""
        if seed is None:
            return
        self.seed = self._seed = convert(seed, int, "seed")
        set_random_seed(short := self._seed % 2**32)
        self._rng.bit_generator.state = np.random.default_rng(short).bit_generator.state
        if self.env is not None:
            self.env.action_space.seed(short)
            self.env.seed(short)

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """Train on `env` from now on. It needs the same spaces, and may have another size."""
        self._check_idle("call set_env")
        envs, old = as_vec_env(env), self._session
        if old and old.bridge.envs is envs:  # There is nothing to compile again.
            self.env = envs
            if force_reset:
                old.bridge.forget()
            return
        before, self.env = self.env, envs
        try:
            if old is None:
                self.set_random_seed(self.seed)
            self._settle(None)
            self._follow_wrapper()
        except BaseException:
            self.env = before
            raise

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, Any]:
        return self.policy.predict(observation, state, episode_start, deterministic, action_masks)

    def learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        log_interval: int | None = -1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train for whole rollouts until `total_timesteps` have passed.

        By default PPO logs each rollout, A2C every hundredth, and the others every fourth episode.
        """
        self._check_idle("call learn")
        steps = convert(total_timesteps, int, "total_timesteps")
        interval = _LOG_INTERVALS.get(self.algorithm, 4) if log_interval == -1 else log_interval
        self._assigned = True  # The script may have changed `policy_kwargs` in place.
        learning = Learning(self, callback, interval, progress_bar)
        self._log_name = tb_log_name or type(self).__name__
        self._open_logger(new_folder=reset_num_timesteps)
        self._learning = True
        self._start = 0 if reset_num_timesteps else self.num_timesteps, time.monotonic()
        try:
            self._run_learning(learning, steps, reset=reset_num_timesteps)
        finally:
            self._learning = False
            if self._link:
                self._link.pull()  # For a wrapper that outlives the model.
            if self._own_logger:
                self.logger.close()
        return self

    def save(self, path: archive.File, exclude: Any = None, include: Any = None) -> None:
        """Write the policy with its normaliser, the optimisers and the arguments.

        Replay is written only with `include=["replay_buffer"]`.
        """
        record = {
            "class": self.algorithm,
            "policy": self.policy_class.__name__,
            "arguments": self._stored_arguments(),
            "approximates": self._approximates,
            "options": {
                "verbose": self.verbose,
                "tensorboard_log": self.tensorboard_log and os.fspath(self.tensorboard_log),
                "stats_window_size": self.stats_window_size,
                "seed": self.seed,
            },
            "normalization": self._normalization,
            "num_timesteps": self.num_timesteps,
            "attributes": self._saved_attributes(),
        }
        saving.save(path, record, self.policy, self._session or self._stored, include)

    @classmethod
    def load(
        cls,
        path: archive.File,
        env: Any = None,
        device: Any = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """`custom_objects` and `kwargs` replace stored arguments and attributes."""
        given = saving.Replacements(defaults_of(cls.algorithm), custom_objects or {}, kwargs)
        given.arguments["device"] = device
        if print_system_info:
            get_system_info()
        with archive.on_disk(path) as file:
            return (their_model if is_sb3_zip(file) else our_model)(cls, file, env, given)

    @classmethod
    def _revived(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """The reverse of `_stored_arguments`."""
        return arguments

    def _stored_arguments(self) -> dict[str, Any]:
        schedules = {name: archive.sampled(getattr(self, name)) for name in self.tunable}
        return self._arguments() | schedules

    def _run_learning(self, learning: Learning, steps: int, *, reset: bool) -> None:
        learning.run(steps, reset=reset)

    def _saved_attributes(self) -> dict[str, Any]:
        """What `save` stores beyond the arguments."""
        return {"_n_updates": self._n_updates, "_episode_num": self._episode_num}

    def _keep_policy(self, agent: Any, weights: Any, origin: Origin) -> None:
        current = self._session and (self._session, self._session.version)
        self._policy = current, self.policy_class(agent, weights, origin, self._rng)
        self._policy[1]._owner = weakref.ref(self)
