"""The chance of a random action in DQN and QR-DQN: its schedule, and what a script makes of it."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from vibe_rl.algorithms.dqn import DQNConfig
from vibe_rl.errors import UsageError
from vibe_rl.options import checked
from vibe_rl.policy.policy import parts_of
from vibe_rl.sb3 import archive
from vibe_rl.sb3.models.replay import ReplayModel

log = logging.getLogger("vibe_rl")

_ARGUMENTS = "exploration_initial_eps", "exploration_final_eps", "exploration_fraction"


class ExploringModel(ReplayModel):
    exploration_initial_eps: float
    exploration_final_eps: float
    exploration_fraction: float

    _own_exploration: Callable[[float], float] | None = None  # The script's own.
    _held_rate: float | None = None  # What a callback has assigned.
    _found_rate: tuple[int, float] | None = None  # The step and the rate when it first did.
    _rate_for_predict = False  # Whether the script has assigned a rate since the last `learn`.

    @property
    def exploration_rate(self) -> float:
        """The current epsilon. A callback's value holds for the rest of its `learn`."""
        session, copy = self._session, self._policy
        if self._held_rate is not None:
            return self._held_rate
        if session and (copy is None or copy[0] != (session, session.version)):
            return float(session.state.policy.epsilon)  # Without copying every weight.
        return float(parts_of(self.policy).weights.epsilon)

    @exploration_rate.setter
    def exploration_rate(self, rate: float) -> None:
        rate = checked(DQNConfig, "epsilon_end", rate, "exploration_rate")
        if not self._learning:
            old, self._rate_for_predict = parts_of(self.policy), True
            self._keep_policy(old.agent, old.weights._replace(epsilon=np.float32(rate)), old.origin)
            return
        # A callback that puts back what it found, as after an evaluation, frees the schedule.
        if self._held_rate is None:
            self._found_rate = self.num_timesteps, self.exploration_rate
        as_found = self._found_rate == (self.num_timesteps, rate)
        self._held_rate = None if as_found and self._held_rate not in (None, rate) else rate
        self._act_with(rate)

    @property
    def exploration_schedule(self) -> Callable[[float], float]:
        """From the share of the budget that remains to epsilon."""
        if self._own_exploration is not None:
            return self._own_exploration
        first, last, fraction = (getattr(self, name) for name in _ARGUMENTS)

        def linear(remaining: float) -> float:
            share = min((1.0 - remaining) / fraction, 1.0) if fraction > 0 else 1.0
            return (1 - share) * first + share * last

        return linear

    @exploration_schedule.setter
    def exploration_schedule(self, schedule: Callable[[float], float]) -> None:
        if not callable(schedule):
            raise UsageError(
                f"exploration_schedule must be a function, such as lambda remaining: 0.1, not "
                f"{schedule!r:.40}."
            )
        rate = schedule(self._current_progress_remaining)
        rate = checked(DQNConfig, "epsilon_end", rate, "The value of exploration_schedule")
        self._own_exploration, self._held_rate = schedule, None
        if self._learning:
            self._act_with(rate)

    def dump_logs(self, iteration: int = 0) -> None:
        self.logger.record("rollout/exploration_rate", self._exploration_now())
        super().dump_logs(iteration)

    def _assign_argument(self, name: str, value: Any) -> None:
        super()._assign_argument(name, value)
        if name in _ARGUMENTS:  # The latest word on exploration holds.
            self._own_exploration = self._held_rate = None

    def _act_with(self, rate: float) -> None:
        """From the next rollout on, unless the model still warms up."""
        session = self._session
        if session.iteration * session.plan.batch >= session.plan.agent.task.warmup_steps:
            epsilon = session.plan.placement.put(np.float32(rate))
            session.state = session.state._replace(
                policy=session.state.policy._replace(epsilon=epsilon)
            )

    def _exploration_now(self) -> float:
        if self._held_rate is not None:
            return self._held_rate
        return float(self.exploration_schedule(self._current_progress_remaining))

    def _open(self, settings: dict[str, Any]) -> None:
        rate = self.exploration_rate if self._rate_for_predict else None
        super()._open(settings)
        if rate is not None:  # Only the copy of the policy held it, and that is now out of date.
            self.exploration_rate = rate

    def _own_settings(self) -> dict[str, Any]:
        # The rate until the first update, after which `_current_settings` gives it.
        return super()._own_settings() | {"algo.epsilon_end": self.exploration_initial_eps}

    def _current_settings(self) -> dict[str, float]:
        # The decay is a share of this call's budget, which the compiled code does not know.
        rates = dict.fromkeys(("epsilon_start", "epsilon_end"), self._exploration_now())
        return super()._current_settings() | rates

    def _run_learning(self, *args: Any, **kwargs: Any) -> None:
        if self._rate_for_predict:
            self._rate_for_predict = False
            log.warning(
                "The exploration_rate that was assigned holds for predict alone: learn follows "
                "the schedule. To train with it, assign exploration_schedule = lambda _: rate."
            )
        try:
            super()._run_learning(*args, **kwargs)
        finally:
            self._held_rate = None

    def _saved_attributes(self) -> dict[str, Any]:
        own = (
            {"exploration_schedule": archive.sampled(self._own_exploration)}
            if self._own_exploration
            else {}
        )
        return super()._saved_attributes() | own
