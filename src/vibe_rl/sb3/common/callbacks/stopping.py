"""Callbacks that end training early."""

import numpy as np

from vibe_rl.errors import UsageError
from vibe_rl.sb3.common.callbacks.base import BaseCallback
from vibe_rl.sb3.common.printing import say


class StopTrainingOnRewardThreshold(BaseCallback):
    """Under an `EvalCallback`, stops once its best mean reward reaches the threshold."""

    def __init__(self, reward_threshold: float, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.reward_threshold = reward_threshold

    def _on_step(self) -> bool:
        best = _best_reward(self, "callback_on_new_best")
        if best < self.reward_threshold:
            return True
        return _stop(self, f"the mean reward, {best:.2f}, has reached {self.reward_threshold}")


class StopTrainingOnNoModelImprovement(BaseCallback):
    """Under an `EvalCallback`, stops after more than so many evaluations with no new best.

    The first `min_evals` are not counted.
    """

    def __init__(self, max_no_improvement_evals: int, min_evals: int = 0, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.max_no_improvement_evals, self.min_evals = max_no_improvement_evals, min_evals
        self.last_best_mean_reward, self.no_improvement_evals = -np.inf, 0

    def _on_step(self) -> bool:
        best = _best_reward(self, "callback_after_eval")
        stalled = self.n_calls > self.min_evals and best <= self.last_best_mean_reward
        self.no_improvement_evals = self.no_improvement_evals + 1 if stalled else 0
        self.last_best_mean_reward = best
        if self.no_improvement_evals <= self.max_no_improvement_evals:
            return True
        return _stop(self, f"the last {self.no_improvement_evals} evaluations found no new best")


class StopTrainingOnMaxEpisodes(BaseCallback):
    """Stops once the environments have finished `max_episodes` each, on average."""

    def __init__(self, max_episodes: int, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.max_episodes, self.n_episodes = max_episodes, 0

    def _on_step(self) -> bool:
        dones = self.locals["dones"]
        self.n_episodes += int(np.count_nonzero(dones))
        if self.n_episodes < self.max_episodes * len(dones):
            return True
        return _stop(self, f"{self.n_episodes} episodes have ended")


def _best_reward(callback: BaseCallback, argument: str) -> float:
    if not hasattr(callback.parent, "best_mean_reward"):
        raise UsageError(
            f"{type(callback).__name__} reads the scores of an EvalCallback. "
            f"Pass it as EvalCallback(eval_env, {argument}=...), and that to learn."
        )
    return callback.parent.best_mean_reward


def _stop(callback: BaseCallback, reason: str) -> bool:
    if callback.verbose >= 1:
        say(f"Stopping training at step {callback.num_timesteps}: {reason}.")
    return False
