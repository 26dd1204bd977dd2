"""A model's training state on one environment. It keeps the compiled code between calls."""

import contextlib
import dataclasses
import signal
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from vibe_rl.algorithms.registry import algorithm_named
from vibe_rl.configs.overrides import override
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.errors import Interrupted, UsageError
from vibe_rl.runner.callbacks import changed
from vibe_rl.runner.driver import extend
from vibe_rl.runner.plan import planned
from vibe_rl.runner.report import Report
from vibe_rl.sb3.archive import Arrays
from vibe_rl.sb3.bridge import Bridge
from vibe_rl.trees import by_name
from vibe_rl.types import AgentState, RunState

REPLAY = "learner.replay."
# These depend on the number of environments, or on whether those have masks.
_OPTIONAL = ("learner.reward_scaler.", "policy.mask_model.", "learner.mask_optimizer.")
_USUAL_HANDLERS = (None, signal.SIG_DFL, signal.default_int_handler)
_ENDLESS = 2**53  # Each call of `learn` brings its own budget, and works out its own schedules.


class Session:
    def __init__(self, algorithm: str, settings: Mapping[str, Any], envs: Any) -> None:
        loop = {"runner.total_timesteps": _ENDLESS, "runner.eval_every": 0}
        base = TrainConfig(algo=algorithm_named(algorithm).config())
        config = override(base, {**settings, **loop}, scale=False)
        self.bridge = Bridge(envs)
        with contextlib.ExitStack() as stack:  # The environments are the user's, and stay open.
            self.plan = stack.enter_context(planned(self.bridge, config.algo, config.runner))
        self.iteration = 0
        self.version = 0  # Rises whenever the weights may have changed.
        self._state: RunState | None = None
        self._changes: dict[str, float] = {}

    @property
    def state(self) -> AgentState:
        if self._state is None:
            self._state = self.plan.collector.initial_state()
        return self._state.agent

    @property
    def reads_images(self) -> bool:
        return any(self.plan.agent.channels.is_image)  # type: ignore[attr-defined]

    def arrays(self, *, replay: bool) -> Arrays:
        """Copies of the replay buffer's arrays, or of all the others."""
        found = by_name(self.state).items()
        return {name: np.array(x) for name, x in found if name.startswith(REPLAY) == replay}

    def take(self, arrays: Arrays) -> None:
        """Continue from `arrays`. What depends on the number of environments may start afresh."""
        own = by_name(self.state)
        for name, array in arrays.items():
            if name in own and (own[name].shape, own[name].dtype) == (array.shape, array.dtype):
                own[name] = jax.numpy.array(array)
            elif not name.startswith(_OPTIONAL):
                raise UsageError(
                    f"The stored array {name} does not fit this model. Use the arguments and the "
                    "kind of environment that it was made with."
                )
        state = jax.tree.unflatten(jax.tree.structure(self.state), own.values())
        self._state, self.version = RunState(state, None), self.version + 1

    def tune(self, changes: dict[str, float]) -> None:
        if changes != self._changes:
            self.plan.collector.tune(changed(self.plan.agent, changes))
            self._changes = changes

    def run(self, steps: int, on_update: Callable[[Report], None]) -> None:
        """Take whole rollouts until there have been `steps` more."""
        plan = self.plan
        end = self.iteration + -(-steps // plan.batch)
        runner = dataclasses.replace(plan.runner, total_timesteps=end * plan.batch)
        plan = dataclasses.replace(plan, runner=runner)

        def keep(state: RunState, iteration: int) -> None:
            self._state, self.iteration, self.version = state, iteration, self.version + 1

        while self.iteration < end:
            start = plan.collector.resume(RunState(self.state, None), self.iteration)
            try:
                extend(plan, start, self.iteration, keep, on_update)
            except Interrupted as stop:
                if signal.getsignal(stop.signal_number) in _USUAL_HANDLERS:
                    raise
                signal.raise_signal(stop.signal_number)  # The script's own handler decides.
