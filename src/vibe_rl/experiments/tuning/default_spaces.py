"""A search space for each algorithm. All are of floats, so that a whole search compiles once."""

from typing import Any


def _log(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


_GAMMA = {"algo.gamma": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999]}
_ON_POLICY = _GAMMA | {
    "algo.lr": _log(3e-5, 1e-2),
    "algo.gae_lambda": {"low": 0.8, "high": 1.0},
    "algo.ent_coef": _log(1e-5, 5e-2),
}
_EPSILON = {"algo.epsilon_end": _log(5e-3, 0.2)}
_DEEP_Q = _GAMMA | _EPSILON | {"algo.lr": _log(3e-5, 1e-2)}
_CONTINUOUS = _GAMMA | {"algo.actor_lr": _log(3e-5, 3e-3), "algo.critic_lr": _log(3e-5, 1e-2)}
_TAU = {"algo.tau": _log(1e-3, 5e-2)}
_ALPHA = {"algo.init_alpha": _log(1e-2, 1.0)}
_SAC = _CONTINUOUS | _TAU | _ALPHA
_DDPG = _CONTINUOUS | _TAU | {"algo.action_noise_std": _log(3e-2, 0.5)}

DEFAULT_SPACES: dict[str, dict[str, Any]] = {
    "ppo": _ON_POLICY | {"algo.clip_eps": {"low": 0.1, "high": 0.4}},
    "a2c": _ON_POLICY | {"algo.vf_coef": {"low": 0.1, "high": 1.0}},
    "dqn": _DEEP_Q,
    "qrdqn": _DEEP_Q,
    "pqn": _DEEP_Q | {"algo.q_lambda": {"low": 0.0, "high": 0.99}},
    "sac": _SAC,
    "tqc": _SAC,
    "crossq": _CONTINUOUS | _ALPHA,
    "td3": _DDPG | {"algo.target_policy_noise": {"low": 0.0, "high": 0.4}},
    "ddpg": _DDPG,
    "bc": {"algo.lr": _log(1e-4, 1e-2), "algo.max_grad_norm": _log(0.1, 10.0)},
    "q_learning": _GAMMA | _EPSILON | {"algo.lr": _log(1e-2, 1.0)},
    "epsilon_greedy_bandit": _EPSILON | {"algo.min_lr": [0.0, 0.001, 0.01, 0.03, 0.1]},
    "ucb_bandit": {"algo.confidence": _log(1e-2, 1e2)},
}
