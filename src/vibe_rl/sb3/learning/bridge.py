"""Presents a VecEnv in the style of Stable-Baselines3 as a vector environment to train on."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from vibe_rl.sb3.common.mask_reader import MaskReader
from vibe_rl.sb3.common.vec_env.base_vec_env import layers
from vibe_rl.sb3.common.vec_env.batches import row
from vibe_rl.sb3.learning.shield import Shield
from vibe_rl.sb3.learning.watch import Watch
from vibe_rl.spaces.masks import MASK_KEY
from vibe_rl.spaces.nested_actions import members

log = logging.getLogger("vibe_rl")


class Bridge(VectorEnv):
    """`around` receives the actions and takes the step, so a model can call back at every one.

    If anyone else moves the environments, their episodes are cut, and go on from where they are.
    """

    autoreset_mode = AutoresetMode.SAME_STEP

    def __init__(self, envs: Any) -> None:
        self.envs, self.num_envs = envs, envs.num_envs
        self.single_observation_space = envs.observation_space
        self.single_action_space = envs.action_space
        self.around: Callable[[np.ndarray], Any] = self.take_step
        self.watch, self.shield = Watch(envs), Shield()
        self._latest: Any = None  # The arguments for `_masks`.
        self._masks: Any = None
        self._masked = self._warned = False

    @property
    def moved(self) -> bool:
        """Whether the next step will not follow on from the last."""
        return self._latest is None or self.watch.moved

    @property
    def asks_for_masks(self) -> bool:
        return self._masks.has_method

    @property
    def obs(self) -> Any:
        """What the next action will be chosen for, if that is known."""
        latest = self.watch.latest if self.watch.moved else self._latest
        return latest and latest[0]

    def has_wrapper_attr(self, name: str) -> bool:
        return self.envs.has_attr(name)

    def get_wrapper_attr(self, name: str) -> Callable[..., Any]:
        """A method of the first environment, such as hindsight replay's `compute_reward`."""
        return lambda *args: self.envs.env_method(name, *args, indices=[0])[0]

    @contextlib.contextmanager
    def probed(self) -> Iterator[None]:
        """For a first look at the environments, which uses up none of their seeds and options."""
        base, first = vars([*layers(self.envs)][-1]), self._masks is None
        pending = {name: base[name] for name in ("_seeds", "_options") if name in base}
        yield
        if first:
            base.update(pending)

    def forget(self) -> None:
        """Make the next `reset` a real one. Otherwise the episodes carry on."""
        self._latest = None
        self.watch.clear()

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if self.moved:  # The model seeds the environments itself, once.
            self._catch_up()
            self._masks = masks = self._ask(MaskReader, self.envs)
            # The collector finds an observation's mask by itself.
            self._masked = masks.has_method or not (masks.in_obs or masks(*self._latest) is None)
        return self._latest[0], self._mask_info()

    def take_step(self, actions: np.ndarray) -> Any:
        result = obs, _, dones, infos = self._ask(self.envs.step, actions)
        self._latest = obs, dones, infos
        self.watch.clear()
        return result

    def step(self, actions: Any) -> Any:
        obs, rewards, dones, infos = self.around(members(actions, self.num_envs))
        if moved := self.moved:
            self._catch_up()
        elif obs is not self._latest[0]:  # A callback has replaced it.
            self._latest = obs, *self._latest[1:]
        info, dones = self._mask_info(), np.asarray(dones, bool)
        if not self._masked and MASK_KEY in infos[0] and not self._masks.in_obs:
            info[MASK_KEY] = None  # The collector explains that reset must give it too.
        truncated = ~dones if moved else np.zeros(self.num_envs, bool)
        if moved or dones.any():
            info["final_obs"] = last = [each.get("terminal_observation") for each in infos]
            for index in np.flatnonzero(dones | truncated).tolist():
                if last[index] is None:  # If it ended in a VecEnv of the user's own, it terminated.
                    last[index] = row(obs, index)
                else:
                    truncated[index] |= infos[index].get("TimeLimit.truncated", False)
            if self._masked:
                info["final_info"] = {MASK_KEY: [each.get(MASK_KEY) for each in infos]}
        return self._latest[0], rewards, dones & ~truncated, truncated, info

    def _ask(self, function: Callable[..., Any], *args: Any) -> Any:
        """A call that reaches the environments. If it fails, they may be anywhere."""
        try:
            return self.shield.expose(function, *args)
        except BaseException:
            self.forget()
            raise

    def _catch_up(self) -> None:
        watch = self.watch
        if watch.moved and watch.latest is None:  # Only a reset shows what the wrappers make of it.
            watch.repeat_arguments()
            if not self._warned:
                self._warned = True
                log.warning(
                    "A training environment was reset from outside its VecEnv, so all of them "
                    "start new episodes. To evaluate, use a separate environment."
                )
        self._latest = watch.latest or (self._ask(self.envs.reset),)
        watch.clear()

    def _mask_info(self) -> dict[str, Any]:
        """Read just before acting, as a callback or the script may have moved the environments."""
        masks = self._ask(self._masks, *self._latest) if self._masked else None
        return {} if masks is None else {MASK_KEY: masks}
