"""Evaluation at intervals during training."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np

from vibe_rl.files import write_atomically
from vibe_rl.sb3.common.callbacks.base import EventCallback, goes_on
from vibe_rl.sb3.common.evaluation import check_episode_count, evaluate_policy
from vibe_rl.sb3.common.printing import say
from vibe_rl.sb3.common.vec_env import sync_envs_normalization
from vibe_rl.sb3.common.vec_env.convert import as_vec_env


class EvalCallback(EventCallback):
    """Scores the model every `eval_freq` steps of the VecEnv, each of which is `n_envs` timesteps.

    It keeps `best_model.zip` in `best_model_save_path`, and `evaluations.npz` in `log_path`.
    """

    def __init__(
        self,
        eval_env: Any,
        callback_on_new_best: Any = None,
        callback_after_eval: Any = None,
        n_eval_episodes: int = 5,
        eval_freq: int = 10_000,
        log_path: str | os.PathLike[str] | None = None,
        best_model_save_path: str | os.PathLike[str] | None = None,
        deterministic: bool = True,
        render: bool = False,
        verbose: int = 1,
        warn: bool = True,
        use_masking: bool = True,
    ) -> None:
        super().__init__(callback_after_eval, verbose)
        check_episode_count(n_eval_episodes)
        self.eval_env = as_vec_env(eval_env, monitor=False)
        self.callback_on_new_best = self._adopted(callback_on_new_best)
        self.n_eval_episodes, self.eval_freq = n_eval_episodes, eval_freq
        self.log_path = None if log_path is None else str(Path(log_path, "evaluations"))
        self.best_model_save_path = best_model_save_path
        self.deterministic, self.render = deterministic, render
        self.warn, self.use_masking = warn, use_masking
        self.best_mean_reward = self.last_mean_reward = -np.inf
        self.evaluations_timesteps: list[int] = []
        self.evaluations_results: list[list[float]] = []
        self.evaluations_length: list[list[int]] = []
        self.evaluations_successes: list[list[bool]] = []
        self._is_success_buffer: list[bool] = []

    def update_child_locals(self, locals_: dict[str, Any]) -> None:
        super().update_child_locals(locals_)
        if self.callback_on_new_best is not None:
            self.callback_on_new_best.update_locals(locals_)

    def _init_callback(self) -> None:
        # Now, so that a path that cannot be written fails before any training.
        if self.best_model_save_path is not None:
            Path(self.best_model_save_path).mkdir(parents=True, exist_ok=True)
        if self.log_path is not None:
            Path(self.log_path).parent.mkdir(parents=True, exist_ok=True)
        if self.callback_on_new_best is not None:
            self.callback_on_new_best.init_callback(self.model)

    def _on_step(self) -> bool:
        if self.eval_freq <= 0 or self.n_calls % self.eval_freq:
            return True
        self._evaluate()
        if self.last_mean_reward > self.best_mean_reward:
            self.best_mean_reward = self.last_mean_reward
            if self.verbose >= 1:
                say("New best mean reward!")
            if self.best_model_save_path is not None:
                self.model.save(str(Path(self.best_model_save_path, "best_model.zip")))
            child = self.callback_on_new_best
            if child is not None and not goes_on(child.on_step()):
                return False
        return self._on_event()

    def _evaluate(self) -> None:
        sync_envs_normalization(self.training_env, self.eval_env)
        self._is_success_buffer = []
        returns, lengths = evaluate_policy(
            self.model,
            self.eval_env,
            self.n_eval_episodes,
            deterministic=self.deterministic,
            render=self.render,
            callback=self._log_success_callback,
            return_episode_rewards=True,
            warn=self.warn,
            use_masking=self.use_masking,
        )
        self.last_mean_reward = float(np.mean(returns))
        self.evaluations_timesteps.append(self.num_timesteps)
        self.evaluations_results.append(returns)
        self.evaluations_length.append(lengths)
        lines = [
            f"Eval num_timesteps={self.num_timesteps}, episode_reward={_spread(returns)}",
            f"Episode length: {_spread(lengths)}",
        ]
        self.logger.record("eval/mean_reward", self.last_mean_reward)
        self.logger.record("eval/mean_ep_length", float(np.mean(lengths)))
        if successes := self._is_success_buffer:
            self.evaluations_successes.append(successes)
            self.logger.record("eval/success_rate", float(np.mean(successes)))
            lines.append(f"Success rate: {np.mean(successes):.2%}")
        if self.verbose >= 1:
            say("\n".join(lines))
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)
        if self.log_path is not None:
            self._save_history()

    def _log_success_callback(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        if locals_["done"] and (success := locals_["info"].get("is_success")) is not None:
            self._is_success_buffer.append(bool(success))

    def _save_history(self) -> None:
        arrays: dict[str, Any] = {
            "timesteps": self.evaluations_timesteps,
            "results": _table(self.evaluations_results),
            "ep_lengths": _table(self.evaluations_length),
        }
        if self.evaluations_successes:
            arrays["successes"] = _table(self.evaluations_successes)
        data = io.BytesIO()
        np.savez(data, **arrays)
        write_atomically(f"{self.log_path}.npz", data.getvalue())


def _spread(values: list[Any]) -> str:
    return f"{np.mean(values):.2f} +/- {np.std(values):.2f}"


def _table(rows: list[list[Any]]) -> np.ndarray:
    """Short rows end in NaN, as when only some episodes say whether they succeeded."""
    width = max(map(len, rows))
    return np.array([row + [np.nan] * (width - len(row)) for row in rows])
