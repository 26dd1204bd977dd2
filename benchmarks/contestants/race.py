"""Trains on HalfCheetah until the greedy policy scores 4,000, and prints the curve as JSON.

The clock starts before the imports, and stands still while the policy is scored.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

START = time.perf_counter()
ENV, TARGET, EVERY, EPISODES = "HalfCheetah-v5", 4_000, 2_500, 5


class Curve:
    def __init__(self, limit: float) -> None:
        self.points: list[tuple[int, float, float]] = []  # Steps, seconds and return.
        self._limit, self._paused = limit, 0.0

    def ends(self, step: int, act: Callable[[Any], Any]) -> bool:
        from scoring import score

        now = time.perf_counter()
        seconds, found = now - START - self._paused, score(act, ENV, EPISODES)
        self.points.append((step, round(seconds, 1), found))
        self._paused += time.perf_counter() - now
        return found >= TARGET or seconds > self._limit


def ours(seed: int, curve: Curve) -> None:
    from vibe_rl.launch.jax_settings import apply_jax_settings

    apply_jax_settings()
    import vibe_rl

    def watch(point: Any) -> None:
        if curve.ends(point.step, point.policy):
            point.stop()

    settings = {"runner.seed": seed, "runner.log_interval": EVERY, "runner.eval_every": 0}
    with tempfile.TemporaryDirectory() as folder:
        vibe_rl.train("auto", env=ENV, overrides=settings, callbacks=watch, run_dir=folder)


def theirs(name: str, seed: int, curve: Curve) -> None:
    import sbx

    model = getattr(sbx, name)("MlpPolicy", ENV, policy_kwargs={"net_arch": [256, 256]}, seed=seed)

    def act(obs: Any) -> Any:
        return model.predict(obs, deterministic=True)[0]

    def goes_on(*_: Any) -> bool:
        return bool(model.num_timesteps % EVERY) or not curve.ends(model.num_timesteps, act)

    model.learn(1_000_000, callback=goes_on)


if __name__ == "__main__":
    name, seed, curve = sys.argv[1], int(sys.argv[2]), Curve(float(sys.argv[3]))
    ours(seed, curve) if name == "auto" else theirs(name, seed, curve)
    print(json.dumps(curve.points))
