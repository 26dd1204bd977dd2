"""A model's training state on one environment. It keeps the compiled code between calls."""

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from vibe_rl.algorithms.registry import algorithm_named
from vibe_rl.algorithms.replay.base import Replay
from vibe_rl.configs.overrides import override
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.configs.zoo.sb3_arguments import native_name
from vibe_rl.env.host.play import Act, OpenEpisodes, Step
from vibe_rl.errors import NonFiniteError, UsageError
from vibe_rl.runner.callbacks import changed
from vibe_rl.runner.collect.collector import faults, first_fault
from vibe_rl.runner.collect.host import HostCollector
from vibe_rl.runner.divergence import first_non_finite
from vibe_rl.runner.plan import planned
from vibe_rl.runner.report import Fault, Report
from vibe_rl.sb3.archive import Arrays
from vibe_rl.sb3.learning.backlog import Backlog, added
from vibe_rl.sb3.learning.bridge import Bridge
from vibe_rl.trees import by_name
from vibe_rl.types import AgentState, PyTree, RunState, Transition

REPLAY = "learner.replay."
# These depend on the number of environments, or on whether those have masks.
_OPTIONAL = ("learner.reward_scaler.", "policy.mask_model.", "learner.mask_optimizer.")
_ENDLESS = 2**53  # Each call of `learn` brings its own budget, and works out its own schedules.
_NO_EPISODES = np.zeros(0, np.int64)
_cut = jax.jit(lambda replay: replay.cut_episodes(), donate_argnums=0)


class Session:
    def __init__(self, algorithm: str, settings: Mapping[str, Any], bridge: Bridge) -> None:
        loop = {"runner.total_timesteps": _ENDLESS, "runner.eval_every": 0}
        base = TrainConfig(algo=algorithm_named(native_name(algorithm)).config())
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
        self.rows: list[Step] = []  # Of the rollout that is under way.
        self._state: AgentState | None = None
        self._changes: dict[str, float] = {}
        self.latest: Any = None  # The memory, observations and actions of the newest step.
        self._added: Transition | None = None  # The newest step in replay, if a script added it.
        self._agent: tuple[dict[str, float], Any] = {}, self.plan.agent

    @property
    def agent(self) -> Any:
        """The plan's, with the `floats`."""
        if self._agent[0] != self.floats:
            self._agent = dict(self.floats), changed(self.plan.agent, self.floats)
        return self._agent[1]

    @property
    def episodes(self) -> OpenEpisodes:
        return self._collector.episodes

    @property
    def state(self) -> AgentState:
        if self._state is None:
            # A script that forked while LAPACK still drew the weights would hang.
            self._state = jax.block_until_ready(self._collector.initial_state().agent)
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
        return len(self.backlog) + len(self.rows)

    @property
    def update_due(self) -> bool:
        return len(self.backlog) >= self.plan.agent.rollout_steps

    def arrays(self, *, replay: bool) -> Arrays:
        """Copies of the replay buffer's arrays, with every step taken, or of all the others."""
        state = self.state
        if replay and hasattr(state.learner, "replay"):
            state = state._replace(learner=state.learner._replace(replay=self.whole_replay()))
        found = by_name(state).items()
        return {name: np.array(x) for name, x in found if name.startswith(REPLAY) == replay}

    def whole_replay(self) -> Replay:
        """The replay buffer or, if steps are waiting, a copy that has them too."""
        steps, replay = Backlog(self.backlog.rollouts), self.state.learner.replay
        if self.rows:
            rollout = self._collector.stacked(self.rows)
            steps.add(rollout, _sound_steps(rollout)[0])
        if not steps:
            return replay
        return steps.added_to(replay if self._added is None else replay.cut_episodes())

    def add_to_replay(self, step: Transition) -> None:
        """A script's step [1, N]. An episode in replay goes on only if the step follows on."""
        last, replay = self._added, self.state.learner.replay
        follows = last is not None and all(
            (last.ended[0] | (before == now).reshape(step.reward.size, -1).all(axis=1)).all()
            for before, now in zip(*map(jax.tree.leaves, (last.next_obs, step.obs)), strict=True)
        )
        self._added = step
        self._set_replay(added(replay if follows else _cut(replay), step))

    def empty_replay(self) -> None:
        self.discard()
        self._added = None
        self._set_replay(self._collector.initial_state().agent.learner.replay)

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

    def collect(self, explored: Callable[[np.ndarray], np.ndarray]) -> None:
        """Add a rollout to the backlog, or as much of one as was taken before an exception.

        `explored` may change each batch of actions, on the agent's scale.
        """

        def watched(act: Act, memory: Any, obs: PyTree) -> tuple[np.ndarray, Any]:
            action, kept = act(memory, obs)
            self.latest = memory, obs, (action := explored(action))
            return action, kept

        # A rollout that waits for its update has used that iteration's noise.
        ahead = len(self.backlog) // self.plan.agent.rollout_steps
        key: Any = self._collector.rollout_key(self.iteration + ahead)
        if self.stops:  # Those rollouts have used their iteration's noise.
            key = self.plan.placement.put(np.asarray(key) ^ np.uint32(self.stops))
        try:
            rollout, _ = self._collector.collect(
                jax.tree.leaves(self.state.policy), key, self.rows, watched
            )
        except BaseException:
            self.stops += 1
            if self.rows:
                self._keep(self._collector.stacked(self.rows))
            raise
        self._keep(rollout)

    def update(self, edited: Callable[[Transition], Transition]) -> dict[str, float]:
        """Learn from the backlog's oldest rollout, as `edited` leaves it, and give the metrics."""
        rollout = edited(self.backlog.pop(self.plan.agent.rollout_steps))
        if self._added is not None:
            self._added = None
            self._set_replay(_cut(self.state.learner.replay))
        self.state, metrics = self._collector.update(self.state, rollout, self.iteration)
        self._check(metrics, None)
        self.iteration += 1
        return metrics

    def _set_replay(self, replay: Replay) -> None:
        self._state = self.state._replace(learner=self.state.learner._replace(replay=replay))

    def _keep(self, rollout: Transition) -> None:
        self.rows = []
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
