"""Fits the weights of `scored_fit` by the cross-entropy method, on NSFNET at 250 Erlang.

Every member of a generation starts from the same networks and meets the same fresh requests.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.env import make
from vibe_rl.env.builtin.optical.scoring import OF_HOLDING, TERMS

MEMBERS, ELITE, NETWORKS, REQUESTS = 24, 6, 4, 10_000
# From an earlier search with a simulator in plain Python.
START = np.array([1, 0.77, 5.96, 10.84, 3.19, -0.43, 1.67, 0.326, -0.52, -0.72, 0.16, 1.68])


def fit(action: str, known_holding: bool, generations: int) -> np.ndarray:
    options = {"k_paths": 50, "path_order": "hops", "offered_paths": 8, "max_steps": 2**30}
    env, params = make("Optical-NSFNET-v0", action=action, known_holding=known_holding, **options)

    def serve(weights: jax.Array, now: tuple, key: jax.Array) -> tuple:
        def step(now: tuple, key: jax.Array) -> tuple:
            scores = (now[0]["candidates"][:, : len(TERMS)] * weights[None]).sum(axis=1)
            chosen = jnp.argmin(jnp.where(now[0]["action_mask"], scores, jnp.inf))
            obs, state, reward, *_ = env.step(key, now[1], chosen, params)
            return (obs, state), reward < 0

        now, blocked = jax.lax.scan(step, now, jax.random.split(key, REQUESTS))
        return now, blocked.mean()

    each = jax.vmap(serve, (None, 0, 0))
    everyone = jax.jit(jax.vmap(each, (0, None, None)))
    used = known_holding | ~OF_HOLDING
    mean, spread = START * used, (0.4 * np.abs(START) + 0.2) * used
    spread[0] = 0  # Only the ratios matter.
    keys, rng = (
        jax.random.split(jax.random.key(0), (generations + 2, NETWORKS)),
        np.random.default_rng(0),
    )
    now = jax.jit(each)(mean, jax.vmap(env.reset, (0, None))(keys[0], params), keys[1])[0]
    for key in keys[2:]:
        noise = rng.normal(size=(MEMBERS // 2, len(TERMS)))
        members = mean + spread * np.concatenate([noise, -noise])
        ends, blocked = everyone(members, now, key)
        best = np.argsort(blocked.mean(axis=1))[:ELITE]
        mean, spread = members[best].mean(axis=0), (spread + members[best].std(axis=0)) / 2
        now = jax.tree.map(lambda x, at=best[0]: x[at], ends)
        print(f"{blocked.mean():.3%} blocked; then", mean.round(2).tolist(), flush=True)
    return mean


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["path", "path_slot"])
    parser.add_argument("--unknown-holding", action="store_true")
    parser.add_argument("--generations", type=int, default=6)
    args = parser.parse_args()
    fit(args.action, not args.unknown_holding, args.generations)
