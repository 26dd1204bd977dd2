"""What the models share. They translate names, and the native driver does the work."""

import inspect
import os
import time
from typing import Any, ClassVar, Self

import jax
import numpy as np

from vibe_rl.configs.lasting import lasting_settings
from vibe_rl.configs.zoo.sb3_arguments import SB3_DEFAULTS
from vibe_rl.configs.zoo.sb3_names import from_sb3
from vibe_rl.errors import UsageError
from vibe_rl.options import convert
from vibe_rl.policy.file import Origin
from vibe_rl.policy.policy import parts_of
from vibe_rl.runner.space_checks import check_same_spaces
from vibe_rl.sb3 import archive, saving
from vibe_rl.sb3.arguments import bound, check_overrides, defaults_of
from vibe_rl.sb3.common.logger.logger import Logger, logger_for
from vibe_rl.sb3.common.utils import set_random_seed
from vibe_rl.sb3.common.vec_env.convert import as_vec_env
from vibe_rl.sb3.learning import Learning
from vibe_rl.sb3.normalization import normalization_for, requested
from vibe_rl.sb3.policies import BasePolicy, CnnPolicy, policy_class
from vibe_rl.sb3.session import Session
from vibe_rl.sb3.state import ModelState


class Model(ModelState):
    """Each argument is also an attribute. A change to one holds from the next call of `learn`."""

    algorithm: ClassVar[str]
    # The arguments that may be schedules, or be changed by a callback, and the settings they are.
    tunable: ClassVar[dict[str, tuple[str, ...]]]
    # Whether the model learns to guess masks, since its scripts pass none to `predict`.
    learns_masks: ClassVar[bool] = True

    learning_rate: Any
    tensorboard_log: Any
    verbose: int
    seed: int | None

    def __init_subclass__(cls) -> None:
        check_overrides(cls)
        if hasattr(cls, "algorithm") and cls.__init__ is Model.__init__:
            kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
            fields = [inspect.Parameter(name, kind) for name in ("policy", "env")]
            for name, default in defaults_of(cls.algorithm).items():
                fields.append(inspect.Parameter(name, kind, default=default))
            cls.__signature__ = inspect.Signature(fields)  # type: ignore[attr-defined]

    def __init__(self, policy: Any, env: Any, *args: Any, **kwargs: Any) -> None:
        vars(self).update(bound(type(self).__name__, defaults_of(self.algorithm), args, kwargs))
        self.policy_class = policy_class(policy)
        super().__init__()
        self._own_logger = True
        # From NumPy's global generator, so that `set_random_seed` makes an unseeded script repeat.
        self._seed = convert(
            np.random.randint(2**31) if self.seed is None else self.seed, int, "seed"
        )
        self._rng = np.random.default_rng(self._seed % 2**32)
        self._learning = False
        self._session: Session | None = None
        self._session_arguments: dict[str, Any] = {}
        self._normalization: dict[str, bool] | None = None  # The first environment decides.
        self._policy: tuple[Any, BasePolicy] | None = None
        self._stored: archive.Arrays = {}  # Of a loaded model, until it has an environment.
        if env is not None:
            self.set_env(env)

    @property
    def policy(self) -> BasePolicy:
        """A copy of the current policy."""
        session = self._session
        if session and (self._policy is None or self._policy[0] != (session, session.version)):
            weights = jax.tree.map(np.array, session.state.policy)
            self._keep_policy(session.plan.agent, weights, Origin(step=self.num_timesteps))
        if self._policy is None:
            raise UsageError("The model has no environment yet. Call set_env.")
        return self._policy[1]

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

    def set_logger(self, logger: Logger) -> None:
        self.logger, self._own_logger = logger, False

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
        self._check_idle("set_env")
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
            self._open()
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

        By default it logs after each rollout or, with replay, after every fourth episode.
        """
        self._check_idle("learn")
        steps = convert(total_timesteps, int, "total_timesteps")
        interval = (1 if self.on_policy else 4) if log_interval == -1 else log_interval
        learning = Learning(self, self._current_session(), callback, interval, progress_bar)
        if self._own_logger:
            name = tb_log_name or type(self).__name__
            self.logger = logger_for(self.verbose, self.tensorboard_log, name, reset_num_timesteps)
        self._learning = True
        self._start = 0 if reset_num_timesteps else self.num_timesteps, time.monotonic()
        try:
            learning.run(steps, self._current_settings, reset=reset_num_timesteps)
        finally:
            self._learning = False
            if self._own_logger:
                self.logger.close()
        return self

    def save(self, path: archive.File, exclude: Any = None, include: Any = None) -> None:
        """Write the policy with its normaliser, the optimisers and the arguments.

        Replay is written only with `include=["replay_buffer"]`.
        """
        schedules = {name: archive.sampled(getattr(self, name)) for name in self.tunable}
        record = {
            "class": self.algorithm,
            "policy": self.policy_class.__name__,
            "arguments": self._arguments() | schedules,
            "options": {
                "verbose": self.verbose,
                "tensorboard_log": self.tensorboard_log and os.fspath(self.tensorboard_log),
                "stats_window_size": self.stats_window_size,
                "seed": self.seed,
            },
            "normalization": self._normalization,
            "num_timesteps": self.num_timesteps,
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
        """`custom_objects` and `kwargs` replace stored arguments."""
        known = defaults_of(cls.algorithm)
        given = {name: x for name, x in (custom_objects or {}).items() if name in known}
        record, policy, arrays = saving.load(path, cls.algorithm)
        arguments = record["arguments"] | record.get("options", {}) | given | kwargs
        model = cls(record.get("policy"), None, **arguments | {"device": device})
        model.num_timesteps = record["num_timesteps"]
        model._normalization, model._stored = record.get("normalization"), arrays
        model._keep_policy(*policy)
        if env is not None:
            model.set_env(env)
        return model

    def _keep_policy(self, agent: Any, weights: Any, origin: Origin) -> None:
        current = self._session and (self._session, self._session.version)
        self._policy = current, self.policy_class(agent, weights, origin, self._rng)

    def _check_idle(self, method: str) -> None:
        """The driver holds the state while it learns, so what replaced it would be lost."""
        if self._learning:
            raise UsageError(
                f"A callback cannot call {method} while the model learns. Return False, call it, "
                "and go on with learn(..., reset_num_timesteps=False)."
            )

    def _current_settings(self) -> dict[str, float]:
        values = {name: self._now(name) for name in self.tunable}
        return {
            setting: float(value)
            for name, value in values.items()
            if value is not None
            for setting in self.tunable[name]
        }

    def _now(self, name: str, remaining: float | None = None) -> Any:
        value = getattr(self, name)
        remaining = self._current_progress_remaining if remaining is None else remaining
        return value(remaining) if callable(value) else value

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SB3_DEFAULTS[self.algorithm]}

    def _fixed_arguments(self) -> dict[str, Any]:
        """What a session is compiled for. Of a tunable argument, only whether it has a value."""
        tunable = {name: getattr(self, name) is None for name in self.tunable}
        return self._arguments() | tunable | {"seed": self._seed, "wrapper": requested(self.env)}

    def _current_session(self) -> Session:
        if not self._learning and self.env is not None:
            if self.seed not in (None, self._seed):
                self.set_random_seed(self.seed)
            if self._session is None or self._session.bridge.envs is not self.env:
                self.set_env(self.env)  # The script has assigned `model.env`.
            if self._fixed_arguments() != self._session_arguments:
                self._open()
        if self._session is None:
            raise UsageError("The model has no environment. Pass env to load, or call set_env.")
        return self._session

    def _open(self) -> None:
        settings = from_sb3(
            self.algorithm,
            self._arguments() | {name: self._now(name, 1.0) for name in self.tunable},
            n_envs=self.env.num_envs,
            total_timesteps=1,
            policy=self.policy_class.__name__,
        )
        normalization = normalization_for(self, self.env, self._normalization)
        settings |= normalization | {"runner.seed": self._seed} | self._own_settings()
        session = Session(self.algorithm, settings, self.env)
        if self._session is not None or self._policy is not None:
            trained = parts_of(self.policy).agent.task
            check_same_spaces(trained, session.plan.agent.task, "env", "the model")  # type: ignore[arg-type]
            self._carry_into(session)
        elif self.policy_class is CnnPolicy and not session.reads_images:
            raise UsageError(  # It has no hidden layers, so it would be linear.
                f"CnnPolicy needs an image, but the observation is {self.env.observation_space}. "
                "Use MlpPolicy, or make the image uint8 from 0 to 255."
            )
        self._session, self._stored = session, {}
        self._normalization, self._session_arguments = normalization, self._fixed_arguments()

    def _own_settings(self) -> dict[str, Any]:
        """A model keeps the maths that it began with, whichever version saved it."""
        if self._session is not None:
            return lasting_settings(vars(self._session.plan.agent.config))
        if self._policy is not None:
            return lasting_settings(vars(parts_of(self.policy).agent.config))
        return {"algo.learn_masks": True} if self.learns_masks else {}

    def _carry_into(self, session: Session) -> None:
        session.take(self._session.arrays(replay=False) if self._session else self._stored)
