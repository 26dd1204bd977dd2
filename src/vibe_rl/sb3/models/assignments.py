"""The rule for `model.name = value`: it takes effect, or it raises at once and changes nothing.

An argument takes effect through `_settled`, which runs before each rollout and each update. A name
that means nothing to Stable-Baselines3 is the user's own, and is only stored.
"""

import abc
import collections
from typing import Any, ClassVar

from vibe_rl.algorithms.registry import algorithm_named
from vibe_rl.configs.zoo.sb3_arguments import (
    DEEP_Q,
    DETERMINISTIC,
    ON_POLICY,
    SB3_DEFAULTS,
    SOFT,
    native_name,
)
from vibe_rl.errors import UsageError
from vibe_rl.options import checked, convert, whole_number
from vibe_rl.sb3.learning.state import ModelState
from vibe_rl.sb3.models.arguments import INNER_METHODS, check_device

_NEW_MODEL = "Build a new model, or pass the argument to load."
_NO_TORCH = "This model has no torch parts. Call set_parameters, or assign its arguments."
# What Stable-Baselines3 would read, and what to do instead. Each holds for the algorithms named.
_REFUSED: dict[tuple[str, ...], tuple[str, tuple[str, ...]]] = {
    ("policy", "policy_class"): ("Build or load a model that has that policy.", ()),
    ("n_envs", "observation_space", "action_space", "_vec_normalize_env"): ("Call set_env.", ()),
    INNER_METHODS: ("vibe_rl.sb3 never calls it. Use a callback.", ()),
    ("rollout_buffer",): ("Assign model.n_steps, gamma or gae_lambda.", ON_POLICY),
    ("replay_buffer",): ("Call load_replay_buffer.", (*DEEP_Q, *SOFT, *DETERMINISTIC)),
    ("_n_calls",): ("Assign model.target_update_interval.", DEEP_Q),
    ("q_net", "q_net_target"): (_NO_TORCH, ("dqn",)),
    ("quantile_net", "quantile_net_target", "n_quantiles"): (_NEW_MODEL, ("qrdqn",)),
    ("actor", "critic", "critic_target", "actor_target"): (_NO_TORCH, (*SOFT, *DETERMINISTIC)),
    ("ent_coef_optimizer",): (_NO_TORCH, SOFT),
    ("log_ent_coef", "ent_coef_tensor"): ("Assign model.ent_coef.", SOFT),
}
# These decide which arrays a model has, so only building it shows whether a value fits.
_SHAPING = "policy_kwargs", "use_rms_prop", "buffer_size"


class Assignable(ModelState):
    _assignment_rules: ClassVar[dict[str, Any]] = {}
    _assigned: bool  # Whether an argument has changed since `_settled` last looked.

    def __init_subclass__(cls) -> None:
        if not hasattr(cls, "algorithm"):
            return
        rules: dict[str, Any] = dict.fromkeys(SB3_DEFAULTS[cls.algorithm], cls._assign_argument)
        rules |= dict.fromkeys(cls.tunable, cls._assign_schedule)
        rules |= dict.fromkeys(set(_SHAPING) & set(rules), cls._assign_shape)
        for names, (_, algorithms) in _REFUSED.items():
            if not algorithms or cls.algorithm in algorithms:
                rules |= dict.fromkeys(names, cls._refuse)
        rules |= dict.fromkeys(("verbose", "tensorboard_log"), cls._assign_output)
        rules |= dict.fromkeys(("logger", "_logger"), cls._assign_logger)
        rules |= dict.fromkeys(("stats_window_size", "_stats_window_size"), cls._assign_window)
        rules |= dict.fromkeys(("num_timesteps", "_n_updates", "_episode_num"), cls._assign_count)
        rules |= {"env": cls._assign_env, "_last_obs": cls._assign_obs}
        cls._assignment_rules = rules | {"seed": cls._assign_seed, "device": cls._assign_device}

    def __setattr__(self, name: str, value: Any) -> None:
        rule = self._assignment_rules.get(name)
        if rule is None or "_session" not in vars(self):  # The constructor checks its arguments.
            super().__setattr__(name, value)
        else:
            rule(self, name, value)

    @property
    def _last_obs(self) -> Any:
        return self._session and self._session.bridge.obs

    @abc.abstractmethod
    def _check_arguments(self) -> None:
        """Raise what the constructor would raise for the current arguments."""

    def _check_idle(self, what: str) -> None:
        if self._learning:
            raise UsageError(
                f"A callback cannot {what} while the model learns. Return False, do it then, and "
                "go on with learn(..., reset_num_timesteps=False)."
            )

    def _store_if(self, name: str, value: Any, check: Any) -> None:
        before, vars(self)[name] = vars(self)[name], value
        try:
            check()
        except BaseException:
            vars(self)[name] = before
            raise

    def _assign_argument(self, name: str, value: Any) -> None:
        old = vars(self)[name]
        if not (isinstance(old, int | float) and type(value) is type(old) and value == old):
            self._store_if(name, value, self._check_arguments)
            self._assigned = True

    def _assign_schedule(self, name: str, value: Any) -> None:
        """Each update reads these anyway, so a callback may assign one at every step."""
        if value is None or vars(self)[name] is None:
            self._assign_argument(name, value)
            return
        config, setting = algorithm_named(native_name(self.algorithm)).config, self.tunable[name][0]
        self._store_if(name, value, lambda: checked(config, setting, self._now(name), name))

    def _assign_shape(self, name: str, value: Any) -> None:
        self._check_idle(f"assign {name}")
        self._assigned = True
        self._store_if(name, value, self._check_arguments if self.env is None else self._settled)

    def _refuse(self, name: str, value: Any) -> None:
        current = getattr(self, name, None) if self._session or name == "policy_class" else None
        if value is current or (name.endswith(("_space", "n_envs")) and value == current):
            return
        advice = next(advice for names, (advice, _) in _REFUSED.items() if name in names)
        raise UsageError(f"Assigning model.{name} would have no effect. {advice}")

    def _assign_output(self, name: str, value: Any) -> None:
        if value == vars(self)[name]:
            return
        old = self._logger
        self._store_if(name, value, lambda: self._reopen_logger(new_folder=name != "verbose"))
        if self._logger is not old:  # What was recorded still goes into the next row.
            for held in ("name_to_value", "name_to_count", "name_to_excluded", "level"):
                setattr(self._logger, held, getattr(old, held))
            old.close()

    def _reopen_logger(self, *, new_folder: bool) -> None:
        convert(self.verbose, int | bool, "verbose")
        if self._learning:
            self._open_logger(new_folder=new_folder)

    def _assign_logger(self, name: str, value: Any) -> None:
        vars(self).update(_logger=value, _own_logger=False)

    def _assign_window(self, name: str, value: Any) -> None:
        size = vars(self)["stats_window_size"] = whole_number(name, value, 1)
        self.ep_info_buffer = collections.deque(self.ep_info_buffer, size)
        self.ep_success_buffer = collections.deque(self.ep_success_buffer, size)

    def _assign_count(self, name: str, value: Any) -> None:
        vars(self)[name] = value if type(value) is int else convert(value, int, name)

    def _assign_env(self, name: str, value: Any) -> None:
        if value is not self.env:
            self._check_idle("assign env")
            vars(self)[name], self._assigned = value, True

    def _assign_obs(self, name: str, value: Any) -> None:
        """Scripts assign what their own `env.reset()` gave, or None to ask for a reset."""
        if self._session is None:
            raise UsageError("Call set_env before assigning _last_obs.")
        bridge = self._session.bridge
        if value is None:
            bridge.forget()
        elif value is not bridge.obs:
            bridge.watch.show(value)

    def _assign_seed(self, name: str, value: Any) -> None:
        vars(self)[name] = None if value is None else convert(value, int, name)
        self._assigned = True

    def _assign_device(self, name: str, value: Any) -> None:
        check_device(value)
        vars(self)[name] = value
