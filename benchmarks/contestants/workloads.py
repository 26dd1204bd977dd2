"""The work that every contestant does. It imports only the standard library, so all can read it."""

from typing import Any, NamedTuple

PPO = {"n_epochs": 4, "n_minibatches": 4, "lr": 2.5e-4, "max_grad_norm": 0.5, "ent_coef": 0.01}
# RLtools' own settings for Pendulum. It clips no gradient.
PENDULUM_PPO = {"n_epochs": 2, "n_minibatches": 16, "lr": 1e-3, "max_grad_norm": None}
PENDULUM_PPO |= {"ent_coef": 0.0, "gamma": 0.9, "normalize_obs": True, "activation": "relu"}
# RL Baselines3 Zoo's, with the network of Mnih et al. 2015. Our value loss has a factor of a half.
ATARI_PPO = PPO | {"clip_eps": 0.1, "vf_coef": 1.0, "cnn_channels": (32, 64, 64)}
ATARI_PPO |= {"cnn_features": 512}
PQN = {"n_epochs": 4, "n_minibatches": 16, "lr": 2.5e-4, "max_grad_norm": 10.0}


class Workload(NamedTuple):
    algorithm: str
    env: str
    peer: str
    target: float  # The least ratio to the peer.
    steps: int
    envs: int = 1
    n_steps: int = 128
    hidden: tuple[int, ...] = (64, 64)
    batch: int = 64
    buffer: int = 100_000
    warmup: int = 500
    ppo: dict[str, Any] = PPO
    shared: bool = False  # Whether our Gymnasium environments are shared among all cores.

    seeds: int = 1

    def flops_per_step(self, weights: float) -> float:
        """Those of the updates alone. A pass takes two for each weight, and backward takes two."""
        if "cnn_channels" in self.ppo:
            # A convolution uses its weights at every position. The first has no inputs' gradient.
            first, later = 20**2 * 32 * 256, 9**2 * 64 * 512 + 7**2 * 64 * 576 + 3_136 * 512
            return 2 * (2 * first + 3 * later) * self.ppo["n_epochs"]
        if self.algorithm in ("ppo", "pqn"):
            return 2 * weights * 3 * self.ppo["n_epochs"]
        # Double DQN makes five passes. SAC's three networks make sixteen between them, and TD3's
        # make eleven and a half, as its actor learns at every other step.
        passes = {"dqn": 5, "td3": 11.5 / 3}.get(self.algorithm, 16 / 3)
        return 2 * weights * self.batch * passes

    @property
    def on_gymnasium(self) -> bool:
        return self.peer == "SBX"


# Rejax slows as its buffer grows, so it always gets the small one at which it is fastest.
REJAX_BUFFER = 2_000
_LARGE_SAC = {"hidden": (256, 256), "batch": 256}
WORKLOADS = {
    "ppo-small": Workload("ppo", "CartPole-v1", "Rejax", 2.4, 1_024_000, envs=4),
    "ppo-wide": Workload("ppo", "CartPole-v1", "Rejax", 2.7, 1_638_400, envs=256, n_steps=64),
    "dqn": Workload("dqn", "CartPole-v1", "Rejax", 4.0, 50_000),
    "dqn-1m": Workload("dqn", "CartPole-v1", "Rejax", 4.0, 50_000, buffer=1_000_000),
    "sac": Workload("sac", "Pendulum-v1", "Rejax", 1.3, 1_200, warmup=1, **_LARGE_SAC),
    "ppo-pendulum": Workload(
        "ppo", "Pendulum-v1", "RLtools", 1.3, 303_104, envs=4, n_steps=1_024, ppo=PENDULUM_PPO
    ),
    "sac-small": Workload("sac", "Pendulum-v1", "RLtools", 1.3, 10_000, batch=100, warmup=100),
    "ppo-gym-cartpole": Workload("ppo", "CartPole-v1", "SBX", 4.0, 61_440, envs=8),
    "ppo-gym-lander": Workload("ppo", "LunarLander-v3", "SBX", 2.0, 40_960, envs=8),
    "ppo-gym-cheetah": Workload("ppo", "HalfCheetah-v5", "SBX", 2.0, 40_960, envs=8),
    "ppo-workers": Workload("ppo", "HalfCheetah-v5", "SBX", 2.0, 40_960, envs=8, shared=True),
    "ppo-atari": Workload(
        "ppo", "PongNoFrameskip-v4", "SB3", 1.5, 10_240, envs=8, hidden=(), ppo=ATARI_PPO
    ),
    "sac-gym": Workload("sac", "HalfCheetah-v5", "SBX", 1.5, 1_500, warmup=100, **_LARGE_SAC),
    "td3-gym": Workload("td3", "HalfCheetah-v5", "SBX", 1.3, 2_000, warmup=100, **_LARGE_SAC),
    "tqc-gym": Workload("tqc", "HalfCheetah-v5", "SBX", 1.3, 1_500, warmup=100, **_LARGE_SAC),
    "pqn": Workload("pqn", "CartPole-v1", "Rejax", 1.3, 409_600, envs=32, n_steps=64, ppo=PQN),
}


WORKERS_TARGET = 1.4  # Of ppo-workers over our own ppo-gym-cheetah.


def workload(name: str) -> Workload:
    """`envs-N` is 100 rollouts of ppo-wide with N environments, and `seeds-N` is N ppo-smalls."""
    if name.startswith("seeds-"):
        count = int(name.removeprefix("seeds-"))
        return WORKLOADS["ppo-small"]._replace(seeds=count, steps=102_400, target=0.0)
    if not name.startswith("envs-"):
        return WORKLOADS[name]
    count = int(name.removeprefix("envs-"))
    return WORKLOADS["ppo-wide"]._replace(envs=count, steps=100 * 64 * count, target=0.0)
