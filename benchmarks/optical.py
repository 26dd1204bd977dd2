"""The optical simulator against published figures, its presets, its speed and its drift.

The status is 1 if a figure misses its target.
"""

import argparse
import functools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

import vibe_rl
from vibe_rl.accel.compiler_options import compiler_options
from vibe_rl.blocking import measure_blocking
from vibe_rl.env import make

NSFNET, COST239 = "Optical-NSFNET-v0", "Optical-COST239-v0"
# Blocking in percent, from an independent simulator in plain Python, with 600,000 requests each.
REFERENCE = [
    (NSFNET, "sp_ff", 5, "km", 12.39),
    (NSFNET, "ksp_ff", 5, "km", 4.96),
    (NSFNET, "ksp_ff", 5, "hops", 3.19),
    (NSFNET, "ksp_ff", 50, "hops", 2.49),
    (NSFNET, "least_spectrum", 5, "km", 4.38),
    (NSFNET, "least_spectrum", 50, "km", 2.27),
    (COST239, "sp_ff", 5, "km", 16.19),
    (COST239, "ksp_ff", 5, "km", 6.83),
    (COST239, "ksp_ff", 5, "hops", 2.74),
    (COST239, "ksp_ff", 50, "hops", 2.00),
]
# The same for `ksp_ff` with five paths by km, in the field's other settings.
OF_SETTINGS = [
    ("USNET", "deeprmsa", 400, 2.84),
    ("NSFNET", "maskrsa", 160, 6.24),
    ("JPN48", "maskrsa", 160, 5.54),
    ("NSFNET", "ptrnet40", 240, 3.61),
    ("USNET_PTRNET", "ptrnet80", 330, 3.71),
]
# A preset, what changes in it, its seeds, and the blocking that it must stay under.
AGENTS = {
    "nsfnet_ppo": ("nsfnet_ppo", {}, 3, 0.04),
    **{
        name: (name, {}, 1, 1)
        for name in ("nsfnet_dqn", "nsfnet_q_learning", "nsfnet_bandit", "cost239_ppo")
    },
    "cost266_a2c": ("cost266_a2c", {}, 1, 1),
}


def shown(result: vibe_rl.blocking.Blocking) -> str:
    return f"{100 * result.blocking:.2f} ± {100 * (result.ci_high - result.blocking):.2f}"


def baselines() -> bool:
    passed = True
    for env_id, method, k, order, expected in REFERENCE:
        options = {"k_paths": k, "path_order": order}
        [result] = measure_blocking([method], env_id=env_id, env_kwargs=options, requests=3_000_000)
        passed &= abs(100 * result.blocking - expected) <= 0.2
        print(f"{env_id} {method} K={k} {order}: {shown(result)}, against {expected}", flush=True)
    return passed


def settings() -> bool:
    passed = True
    for topology, setting, load, expected in OF_SETTINGS:
        options = {"topology": topology, "setting": setting, "load": load}
        [result] = measure_blocking(["ksp_ff"], env_kwargs=options, requests=3_000_000)
        passed &= abs(100 * result.blocking - expected) <= 0.2
        print(f"{topology} {setting} at {load}: {shown(result)}, against {expected}", flush=True)
    return passed


def agent(name: str) -> bool:
    (preset, options, seeds, ceiling), passed = AGENTS[name], True
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as folder:
            settings = {"runner.seed": seed} | options
            wall, cpu = time.perf_counter(), time.process_time()
            steps = vibe_rl.train(preset, overrides=settings, run_dir=folder).steps
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            own, *others = measure_blocking([folder, *["ksp_ff", "least_spectrum"] * (seed == 0)])
        passed &= own.blocking < ceiling
        beside = "".join(f", {other.method} {shown(other)}" for other in others)
        cost = f"{steps:,} steps in {wall:.0f} s ({cpu:.0f} s of CPU)"
        print(f"{name} seed {seed}: {shown(own)}{beside}; {cost}", flush=True)
    return passed


def timed_rollouts(options: dict, count: int = 32, steps: int = 128) -> Callable[[int], float]:
    """From a seed to a rate, for rollouts of the size that PPO takes, keeping each observation."""
    env, params = make(NSFNET, **options)

    @functools.partial(jax.jit, compiler_options=compiler_options(small=True, replays=False))
    def rollout(key: jax.Array, now: tuple) -> tuple:
        def step(now: tuple, key: jax.Array) -> tuple:
            keys, path = jax.random.split(key, count), now[0]["action_mask"].argmax(axis=1)
            obs, state, *rest = jax.vmap(env.step, (0, 0, 0, None))(keys, now[1], path, params)
            return (obs, state), (obs, rest)

        key, *keys = jax.random.split(key, steps + 1)
        return key, *jax.lax.scan(step, now, jnp.stack(keys))

    def rate(seed: int) -> float:
        key = jax.random.PRNGKey(seed)
        now = jax.vmap(env.reset, (0, None))(jax.random.split(key, count), params)
        start = time.perf_counter()
        for _ in range(100):
            key, now, _ = jax.block_until_ready(rollout(key, now))
        return 100 * count * steps / (time.perf_counter() - start)

    rate(0)  # Compiles.
    return rate


def speed(rounds: int = 5) -> bool:
    """The default environment and `path_slot`, in turns with a Python loop."""
    fifty = {"k_paths": 50, "path_order": "hops", "action": "path_slot"}
    by_path, by_slot = timed_rollouts({}), timed_rollouts(fifty)

    def cartpole(seed: int) -> float:
        pole = gymnasium.make("CartPole-v1")
        pole.reset(seed=seed)
        actions = np.random.default_rng(seed).integers(2, size=200_000).tolist()
        start = time.perf_counter()
        for action in actions:
            if any(pole.step(action)[2:4]):
                pole.reset()
        return len(actions) / (time.perf_counter() - start)

    rates = [(by_path(seed), by_slot(seed), cartpole(seed)) for seed in range(rounds)]
    path, slot, peer = map(statistics.median, zip(*rates, strict=True))
    ratios = ", ".join(f"{a / b:.2f}" for a, _, b in rates)
    print(f"{path:,.0f} requests a second, against {peer:,.0f} steps of CartPole; ratios {ratios}")
    print(f"{slot:,.0f} with path_slot and 50 paths")
    return path >= peer and slot >= 50_000


def drift(parts: int = 10, size: int = 10**7) -> bool:
    """One network that is never reset, under `ksp_ff`."""
    env, params = make(NSFNET, observation="action_mask")

    @jax.jit
    def serve(key: jax.Array, state: tuple) -> tuple:
        def step(state: tuple, key: jax.Array) -> tuple:
            path = env.action_masks(state, params).argmax()
            _, state, reward, *_ = env.step(key, state, path, params)
            return state, reward < 0

        state, blocked = jax.lax.scan(step, state, jax.random.split(key, size // 100))
        return state, blocked.mean()

    key, shares = jax.random.PRNGKey(0), []
    state = env.reset(key, params)[1]
    for part in range(parts):
        found = []
        for piece in range(100):
            state, share = serve(jax.random.fold_in(key, 100 * part + piece), state)
            found.append(100 * float(share))
        shares.append(statistics.mean(found))
        error = statistics.stdev(found) / 10
        print(
            f"up to {(part + 1) * size:,}: {shares[-1]:.3f}, standard error {error:.3f}", flush=True
        )
    return max(shares) - min(shares) < 0.1


def main() -> int:
    checks = {"baselines": baselines, "settings": settings, "speed": speed, "drift": drift}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"from {', '.join([*checks, *AGENTS])}")
    parts = parser.parse_args().parts or [*checks, *AGENTS]
    if unknown := set(parts) - {*checks, *AGENTS}:
        parser.error(f"there is no part {unknown.pop()}")
    results = [checks[part]() if part in checks else agent(part) for part in parts]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
