"""A model's training state on one environment. It keeps the compiled code between calls."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from vibe_rl.algorithms.registry import algorithm_named
from vibe_rl.configs.overrides import override
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.env.host.play import Step
from vibe_rl.errors import NonFiniteError, UsageError
from vibe_rl.runner.callbacks import changed
from vibe_rl.runner.collect.collector import faults, first_fault
from vibe_rl.runner.collect.host import HostCollector
from vibe_rl.runner.divergence import first_non_finite
from vibe_rl.runner.plan import planned
from vibe_rl.runner.report import Fault, Report
from vibe_rl.sb3.archive import Arrays
from vibe_rl.sb3.backlog import Backlog
from vibe_rl.sb3.bridge import Bridge
from vibe_rl.trees import by_name
from vibe_rl.types import AgentState, RunState, Transition

REPLAY = "learner.replay."
# These depend on the number of environments, or on whether those have masks.
_OPTIONAL = ("learner.reward_scaler.", "policy.mask_model.", "learner.mask_optimizer.")
_ENDLESS = 2**53  # Each call of `learn` brings its own budget, and works out its own schedules.
_NO_EPISODES = np.zeros(0, np.int64)


class Session:
    def __init__(self, algorithm: str, settings: Mapping[str, Any], bridge: Bridge) -> None:
        loop = {"runner.total_timesteps": _ENDLESS, "runner.eval_every": 0}
        base = TrainConfig(algo=algorithm_named(algorithm).config())
        config = override(base, {**settings, **loop}, scale=False)
        self.bridge = bridge
        with contextlib.ExitStack() as stack:  # The environments are the user's, and stay open.
            self.plan = stack.enter_context(planned(bridge, config.algo, config.runner))
        assert isinstance(self.plan.collector, HostCollector)
        self._collector = self.plan.collector
        self.iteration = 0
        self.version = 0  # Rises whenever the weights may have changed.
        self.backlog = Backlog()
        self.stops = 0  # The rollouts that were cut short.
        self._in_step = False  # Whether the environments' next step follows the newest one kept.
        self.floats: dict[str, float] = {}  # The settings that have moved since the plan.
        self._rows: list[Step] = []  # Of the rollout that is under way.
        self._state: AgentState | None = None
        self._changes: dict[str, float] = {}

    @property
    def state(self) -> AgentState:
        if self._state is None:
            self._state = self._collector.initial_state().agent
        return self._state

    @state.setter
    def state(self, state: AgentState) -> None:
        self._state, self.version = state, self.version + 1

    @property
    def reads_images(self) -> bool:
        return any(self.plan.agent.channels.is_image)  # type: ignore[attr-defined]

    @property
    def waiting(self) -> int:
        """The steps of each environment that no update has seen."""
        return len(self.backlog) + len(self._rows)

    @property
    def update_due(self) -> bool:
        return len(self.backlog) >= self.plan.agent.rollout_steps

    def arrays(self, *, replay: bool) -> Arrays:
        """Copies of the replay buffer's arrays, with every step taken, or of all the others."""
        state = self.state
        if replay and self.waiting and hasattr(state.learner, "replay"):
            steps = Backlog(self.backlog.rollouts)
            if self._rows:
                rollout = self._collector.stacked(self._rows)
                steps.add(rollout, _sound_steps(rollout)[0])
            filled = steps.added_to(state.learner.replay)
            state = state._replace(learner=state.learner._replace(replay=filled))
        found = by_name(state).items()
        return {name: np.array(x) for name, x in found if name.startswith(REPLAY) == replay}

    def take(self, arrays: Arrays) -> None:
        """Continue from `arrays`. What depends on the number of environments may start afresh."""
        own = by_name(self.state)
        for name, array in arrays.items():
            if name in own and (own[name].shape, own[name].dtype) == (array.shape, array.dtype):
                own[name] = self.plan.placement.put(jax.numpy.array(array))
            elif not name.startswith(_OPTIONAL):
                raise UsageError(
                    f"The stored array {name} does not fit this model. Use the arguments and the "
                    "kind of environment that it was made with."
                )
        self.state = jax.tree.unflatten(jax.tree.structure(self.state), own.values())

    def tune(self, schedules: dict[str, float]) -> None:
        if (changes := self.floats | schedules) != self._changes:
            self._collector.tune(changed(self.plan.agent, changes))
            self._changes = changes

    def catch_up(self) -> None:
        """Act on what the environments show now. If they have jumped, end the kept episodes."""
        if self._in_step and not self.bridge.moved:
            return
        self._in_step = False  # Until the reset below has succeeded.
        if self.backlog.rollouts:
            self.backlog.cut_episodes()
            self._collector.restart(self.iteration)
        else:
            self._state = self._collector.resume(RunState(self.state, None), self.iteration).agent
        self._in_step = True

    def discard(self) -> None:
        """Drop the steps that no update has seen."""
        self.backlog, self._in_step = Backlog(), False

    def refresh_masks(self) -> None:
        if self.bridge.asks_for_masks:
            self._collector.restart(self.iteration)

    def collect(self) -> None:
        """Add a rollout to the backlog, or as much of one as was taken before an exception."""
        key: Any = self._collector.rollout_key(self.iteration)
        if self.stops:  # Those rollouts have used their iteration's noise.
            key = self.plan.placement.put(np.asarray(key) ^ np.uint32(self.stops))
        try:
            rollout, _ = self._collector.collect(
                jax.tree.leaves(self.state.policy), key, self._rows
            )
        except BaseException:
            self.stops += 1
            if self._rows:
                self._keep(self._collector.stacked(self._rows))
            raise
        self._keep(rollout)

    def update(self) -> dict[str, float]:
        """Learn from the backlog's oldest rollout, and give the metrics."""
        rollout = self.backlog.pop(self.plan.agent.rollout_steps)
        self.state, metrics = self._collector.update(self.state, rollout, self.iteration)
        self._check(metrics, None)
        self.iteration += 1
        return metrics

    def _keep(self, rollout: Transition) -> None:
        self._rows = []
        steps, fault = _sound_steps(rollout)
        self.backlog.add(rollout, steps)
        if fault:
            self.bridge.forget()
            self._check({}, fault)

    def _check(self, metrics: dict[str, float], fault: tuple[int, Fault] | None) -> None:
        columns = {name: np.array([x]) for name, x in metrics.items() if not math.isfinite(x)}
        report = self._collector.reviewed(Report(columns, _NO_EPISODES, {}, fault))
        if problem := first_non_finite(report, self.state.policy, 1, self.plan.agent):
            step, source = self.iteration * self.plan.batch + problem[0], problem[1]
            raise NonFiniteError(f"At step {step:,}, a NaN or an infinity appeared in {source}")


def _sound_steps(rollout: Transition) -> tuple[int | None, tuple[int, Fault] | None]:
    """How many steps come before the first NaN or infinity, and that fault, if there is one."""
    fault = first_fault(faults(rollout, np))
    return fault and fault[0] // rollout.reward.shape[1] - 1, fault
