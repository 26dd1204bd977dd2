"""What the models share. They translate names, and the native driver does the work."""

import collections
import inspect
import logging
import os
import secrets
import time
from typing import Any, ClassVar, Self

import jax
import numpy as np

from vibe_rl.configs.sb3_names import SB3_DEFAULTS, from_sb3
from vibe_rl.errors import UsageError
from vibe_rl.nn.encoders import by_name
from vibe_rl.options import convert, suggestion
from vibe_rl.policy.file import read_policy
from vibe_rl.policy.policy import Origin
from vibe_rl.runner.space_checks import check_same_spaces
from vibe_rl.sb3 import archive
from vibe_rl.sb3.common.callbacks import CallbackList, ProgressBarCallback, as_callback
from vibe_rl.sb3.common.logger import Logger, logger_for
from vibe_rl.sb3.common.vec_env import as_vec_env, unwrap_vec_normalize
from vibe_rl.sb3.learning import Learning, dump_logs
from vibe_rl.sb3.policies import BasePolicy, policy_class
from vibe_rl.sb3.session import REPLAY, Session

log = logging.getLogger("vibe_rl")

FilePath = str | os.PathLike[str]
_COMMON = {
    "stats_window_size": 100,
    "tensorboard_log": None,
    "verbose": 0,
    "seed": None,
    "device": "auto",
    "_init_setup_model": True,
}


class Model:
    """Each argument is also an attribute. A change to one holds from the next call of `learn`."""

    algorithm: ClassVar[str]
    on_policy: ClassVar[bool]
    # The arguments that may be schedules, or be changed by a callback, and the settings they are.
    tunable: ClassVar[dict[str, tuple[str, ...]]]
    # Our metrics, with their names in the logger and the factor between the two.
    metric_names: ClassVar[dict[str, tuple[str, float]]]

    learning_rate: Any
    gamma: float
    stats_window_size: int
    tensorboard_log: Any
    verbose: int
    seed: int | None

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "algorithm") and cls.__init__ is Model.__init__:
            kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
            fields = [inspect.Parameter(name, kind) for name in ("policy", "env")]
            for name, default in cls._defaults().items():
                fields.append(inspect.Parameter(name, kind, default=default))
            cls.__signature__ = inspect.Signature(fields)  # type: ignore[attr-defined]

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return SB3_DEFAULTS[cls.algorithm] | _COMMON

    def __init__(self, policy: Any, env: Any, *args: Any, **kwargs: Any) -> None:
        defaults = self._defaults()
        for name in kwargs.keys() - defaults.keys():
            hint = suggestion(name, defaults, listing=False)
            raise UsageError(f"{type(self).__name__} has no argument {name}. {hint}".strip())
        vars(self).update(defaults, **dict(zip(defaults, args, strict=False)), **kwargs)
        self.policy_class = policy_class(policy)
        self.num_timesteps = self._n_updates = 0
        self._total_timesteps, self._current_progress_remaining = 1, 1.0
        self.ep_info_buffer: Any = collections.deque(maxlen=self.stats_window_size)
        self.ep_success_buffer: Any = collections.deque(maxlen=self.stats_window_size)
        self.logger: Logger = logger_for(0, None, "", True)
        self._own_logger, self._start = True, (0, time.monotonic())
        self._seed = secrets.randbits(31) if self.seed is None else convert(self.seed, int, "seed")
        self._rng = np.random.default_rng(self._seed)
        self.env: Any = None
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
            origin = Origin(step=self.num_timesteps)
            made = self.policy_class(session.plan.agent, weights, origin, self._rng)
            self._policy = (session, session.version), made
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
    def n_envs(self) -> int:
        return 1 if self.env is None else self.env.num_envs

    @property
    def lr_schedule(self) -> Any:
        rate = self.learning_rate
        return rate if callable(rate) else lambda _: rate

    @lr_schedule.setter
    def lr_schedule(self, schedule: Any) -> None:
        self.learning_rate = schedule

    def get_env(self) -> Any:
        return self.env

    def get_vec_normalize_env(self) -> Any:
        return None if self.env is None else unwrap_vec_normalize(self.env)

    def set_logger(self, logger: Logger) -> None:
        self.logger, self._own_logger = logger, False

    def dump_logs(self) -> None:
        dump_logs(self)

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """Train on `env` from now on. It needs the same spaces, and may have another size."""
        envs = as_vec_env(env)
        if self.seed is not None and self.env is None:
            envs.seed(self._seed)
        self._open(envs)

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
        steps = convert(total_timesteps, int, "total_timesteps")
        session = self._current_session()
        if not getattr(self.get_vec_normalize_env(), "training", True):
            log.warning(
                "VecNormalize's training=False is not honoured: learn moves the statistics."
            )
        if reset_num_timesteps:
            self.num_timesteps = 0
            self.ep_info_buffer.clear()
            self.ep_success_buffer.clear()
            session.bridge.forget()
        if session.iteration == 0:
            session.iteration = self.num_timesteps // session.plan.batch
        self._total_timesteps = self.num_timesteps + steps
        self._start = self.num_timesteps, time.monotonic()
        if self._own_logger:
            name = tb_log_name or type(self).__name__
            self.logger = logger_for(self.verbose, self.tensorboard_log, name, reset_num_timesteps)
        callback = as_callback(callback)
        callback = CallbackList([callback, ProgressBarCallback()]) if progress_bar else callback
        callback.init_callback(self)
        interval = (1 if self.on_policy else 4) if log_interval == -1 else log_interval
        try:
            Learning(self, session, callback, interval).run(steps)
        finally:
            if self._own_logger:
                self.logger.close()
        return self

    def save(self, path: FilePath, exclude: Any = None, include: Any = None) -> None:
        """Write the policy with its normaliser, the optimisers and the arguments, but no replay."""
        arrays = self._session.arrays(replay=False) if self._session else self._stored
        record = {
            "class": self.algorithm,
            "policy": self.policy_class.__name__,
            "arguments": {name: getattr(self, name) for name in SB3_DEFAULTS[self.algorithm]},
            "options": {
                "verbose": self.verbose,
                "tensorboard_log": self.tensorboard_log and os.fspath(self.tensorboard_log),
            },
            "normalization": self._normalization,
            "num_timesteps": self.num_timesteps,
        }
        learner = {k: x for k, x in arrays.items() if not k.startswith(("policy.", REPLAY))}
        archive.write_model(archive.with_suffix(path, ".zip"), record, self.policy, learner)

    @classmethod
    def load(
        cls,
        path: FilePath,
        env: Any = None,
        device: Any = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """`custom_objects` and `kwargs` replace stored arguments."""
        file = archive.existing(path)
        record, learner = archive.read_model(file)
        if record["class"] != cls.algorithm:
            raise UsageError(f"{file} holds a {record['class']} model, not {cls.algorithm}.")
        given = {k: v for k, v in (custom_objects or {}).items() if k in cls._defaults()} | kwargs
        stored = {**record["arguments"], **record.get("options", {})}
        model = cls(record.get("policy"), None, **stored | given)
        agent, weights, origin = read_policy(file)
        model.num_timesteps = record["num_timesteps"]
        model._normalization = record.get("normalization")
        model._policy = None, model.policy_class(agent, weights, origin, model._rng)
        model._stored = learner | by_name({"policy": weights})
        if env is not None:
            model.set_env(env)
        return model

    def _current_settings(self) -> dict[str, float]:
        values = {name: self._now(name) for name in self.tunable}
        return {
            setting: float(value)
            for name, value in values.items()
            if value is not None
            for setting in self.tunable[name]
        }

    def _now(self, name: str) -> Any:
        value = getattr(self, name)
        return value(self._current_progress_remaining) if callable(value) else value

    def _fixed_arguments(self) -> dict[str, Any]:
        """What a session is compiled for. Of a tunable argument, only whether it has a value."""
        arguments = {name: getattr(self, name) for name in SB3_DEFAULTS[self.algorithm]}
        return arguments | {name: arguments[name] is None for name in self.tunable}

    def _current_session(self) -> Session:
        if self._session is None:
            raise UsageError("The model has no environment. Pass env to load, or call set_env.")
        if self._fixed_arguments() != self._session_arguments:
            self._open(self.env)
        return self._session

    def _open(self, envs: Any) -> None:
        arguments = {name: getattr(self, name) for name in SB3_DEFAULTS[self.algorithm]}
        for name in self.tunable:
            arguments[name] = arguments[name](1.0) if callable(arguments[name]) else arguments[name]
        settings = from_sb3(
            self.algorithm,
            arguments,
            n_envs=envs.num_envs,
            total_timesteps=1,
            policy=self.policy_class.__name__,
        )
        normalization = self._normalization_for(envs)
        session = Session(
            self.algorithm, settings | normalization | {"runner.seed": self._seed}, envs
        )
        old = self._session
        if old is not None or self._policy is not None:
            check_same_spaces(self.policy._agent.task, session.plan.agent.task, "env", "the model")  # type: ignore[arg-type]
            session.take(old.arrays(replay=False) if old else self._stored)
            if old is not None and not self.on_policy and old.iteration:
                self._carry_replay(old, session)
        self.env, self._session, self._stored = envs, session, {}
        self._normalization, self._session_arguments = normalization, self._fixed_arguments()

    def _carry_replay(self, old: Session, new: Session) -> None:
        if old.plan.agent.task == new.plan.agent.task:
            new.take(old.arrays(replay=True))
            new.iteration = old.iteration * old.plan.batch // new.plan.batch
        else:
            log.warning("The replay buffer does not fit the new settings, and starts empty.")

    def _normalization_for(self, envs: Any) -> dict[str, bool]:
        """Our `VecNormalize` only asks for it: the statistics belong to the policy."""
        wrapper = unwrap_vec_normalize(envs)
        wanted = {"algo.normalize_obs": bool(wrapper and wrapper.norm_obs)}
        if self.on_policy:
            wanted["algo.normalize_reward"] = bool(wrapper and wrapper.norm_reward)
        elif wrapper and wrapper.norm_reward:
            log.warning("%s learns from raw rewards: norm_reward is not used.", type(self).__name__)
        if (
            wrapper
            and self.on_policy
            and wrapper.norm_reward
            and wrapper.gamma not in (0.99, self.gamma)
        ):
            log.warning("VecNormalize's gamma is not used: rewards are scaled with the model's.")
        if self._normalization is None:
            return wanted
        if wanted["algo.normalize_obs"] and not self._normalization["algo.normalize_obs"]:
            log.warning("The model was made without VecNormalize, so it stays unnormalised.")
        return {name: bool(self._normalization.get(name)) for name in wanted}
