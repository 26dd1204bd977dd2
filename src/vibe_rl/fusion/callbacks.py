"""FUSION's callbacks. They serve the models of `vibe_rl.sb3`, and compiled runs too."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from vibe_rl.errors import UsageError
from vibe_rl.fusion.settings.config import as_sim_dict
from vibe_rl.fusion.settings.schedules import Schedule, schedule_of
from vibe_rl.sb3.common.callbacks import BaseCallback

log = logging.getLogger("vibe_rl")


class EpisodeCallback(BaseCallback):
    """Needs only the ends of episodes, so a run need not leave compiled code for each step."""

    def __init__(self, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.sim_dict: Mapping[str, Any] | None = None
        self.iteration = 0  # The episodes that have ended.

    def end_episode(self, episode: Mapping[str, Any]) -> None:
        """`episode` has `episode_return`, and the numbers in the last `info`."""
        self.iteration += 1


class EpisodicRewardCallback(EpisodeCallback):
    """Records the return of each episode, of all environments, in `episode_rewards`."""

    def __init__(self, verbose: int = 0) -> None:
        super().__init__(verbose)
        self._returns: list[float] = []
        self._running = np.zeros(0)

    @property
    def episode_rewards(self) -> np.ndarray:
        """The returns, in the order in which their episodes ended."""
        return np.array(self._returns)

    @episode_rewards.setter
    def episode_rewards(self, values: Any) -> None:
        self._returns = [float(value) for value in values]

    def end_episode(self, episode: Mapping[str, Any]) -> None:
        """Record the episode's return."""
        super().end_episode(episode)
        self._returns.append(float(episode["episode_return"]))
        if self.verbose:
            log.info("Episode %d ended with a return of %g.", self.iteration, self._returns[-1])

    def _on_training_start(self) -> None:
        if self.num_timesteps == 0 or len(self._running) != self.training_env.num_envs:
            self._running = np.zeros(self.training_env.num_envs)

    def _on_step(self) -> bool:
        self._running += self.locals["rewards"]
        for index in np.flatnonzero(self.locals["dones"]).tolist():
            # A monitor has seen the whole episode, even if this callback came in the middle.
            monitored = self.locals["infos"][index].get("episode", {})
            self.end_episode({"episode_return": monitored.get("r", self._running[index])})
            self._running[index] = 0
        return True


class BlockingRateCallback(EpisodeCallback):
    """Records the share of each episode's requests that were blocked, in `blocking_rates`."""

    def __init__(self, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.blocking_rates: list[float] = []
        """The fractions, in the order in which their episodes ended."""
        self._so_far = 0.0

    @property
    def blocking_rate(self) -> float:
        """The mean over the episodes that have ended, or else the rate in those under way."""
        return float(np.mean(self.blocking_rates)) if self.blocking_rates else self._so_far

    def end_episode(self, episode: Mapping[str, Any]) -> None:
        """Record the episode's blocking rate."""
        super().end_episode(episode)
        self.blocking_rates.append(rate := float(episode["blocking"]))
        if self.verbose:
            log.info("Episode %d blocked %.2f%% of its requests.", self.iteration, 100 * rate)

    def _on_step(self) -> bool:
        infos = self.locals["infos"]
        if "blocking" not in infos[0]:
            raise UsageError("BlockingRateCallback needs an optical network's info['blocking'].")
        self._so_far = float(sum(info["blocking"] for info in infos)) / len(infos)
        for index in np.flatnonzero(self.locals["dones"]).tolist():
            self.end_episode(infos[index])
            self.logger.record_mean("rollout/blocking_rate", self.blocking_rates[-1])
        return True


class LearnRateEntCallback(EpisodeCallback):
    """After each episode, moves the learning rate by `alpha_*` and `ent_coef` by `epsilon_*`.

    The keys come from `sim_dict`, or else from the environment's.
    """

    def __init__(self, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.current_learning_rate: float | None = None
        self.current_entropy: float | None = None
        self._schedules: dict[str, Schedule] = {}

    def follow(self, schedules: Mapping[str, Schedule], step: int) -> dict[str, float]:
        """Take the values at `step` as the current ones."""
        values = {name: schedule.at(step) for name, schedule in schedules.items()}
        self.current_learning_rate, self.current_entropy = values.get("lr"), values.get("ent_coef")
        return values

    def _on_training_start(self) -> None:
        source, env = self.sim_dict, self.training_env
        if source is None and not env.has_attr("sim_dict"):
            raise UsageError("LearnRateEntCallback needs a FUSION config. Set its sim_dict.")
        sim_dict = as_sim_dict(env.get_attr("sim_dict")[0] if source is None else source)
        for name, prefix in (("lr", "alpha"), ("ent_coef", "epsilon")):
            own, start = getattr(self.model, _ATTRIBUTES[name], None), sim_dict[f"{prefix}_start"]
            if start is None:  # The model's, from before an earlier `learn` moved it.
                start = self._schedules[name].start if name in self._schedules else own
            if own is not None and not callable(start):
                steps = sim_dict["num_requests"]
                self._schedules[name] = schedule_of(
                    sim_dict, prefix, start, floor=True, steps=steps
                )

    def _on_step(self) -> bool:
        if ended := int(np.sum(self.locals["dones"])):
            self.iteration += ended
            values = self.follow(self._schedules, self.num_timesteps)
            for name, value in values.items():
                setattr(self.model, _ATTRIBUTES[name], value)
            if self.verbose:
                log.info("Episode %d ended. From here on: %s", self.iteration, values)
        return True


_ATTRIBUTES = {"lr": "learning_rate", "ent_coef": "ent_coef"}
