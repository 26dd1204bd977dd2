"""Networks, action distributions and optimisers. Every layer takes a batch, [B, ...]."""

from vibe_rl.nn.actor_critic import ActorCritic, make_actor_critic
from vibe_rl.nn.cnn import CNN, make_cnn
from vibe_rl.nn.distributions import (
    Categorical,
    Gaussian,
    Hybrid,
    MultiCategorical,
    SquashedGaussian,
)
from vibe_rl.nn.dueling import Dueling, make_dueling
from vibe_rl.nn.gru import GRU, make_gru
from vibe_rl.nn.layers import Batched, BatchNorm, Dropout, Sequential
from vibe_rl.nn.mlp import MLP, Dense, orthogonal_mlp, uniform_mlp
from vibe_rl.nn.normalizers import RunningMoments
from vibe_rl.nn.norms import BatchRenorm, LayerNorm
from vibe_rl.nn.optimizers import named_optimizer
from vibe_rl.nn.training_mode import Buffer, in_training_mode, training_key

__all__ = [
    "CNN",
    "GRU",
    "MLP",
    "ActorCritic",
    "BatchNorm",
    "BatchRenorm",
    "Batched",
    "Buffer",
    "Categorical",
    "Dense",
    "Dropout",
    "Dueling",
    "Gaussian",
    "Hybrid",
    "LayerNorm",
    "MultiCategorical",
    "RunningMoments",
    "Sequential",
    "SquashedGaussian",
    "in_training_mode",
    "make_actor_critic",
    "make_cnn",
    "make_dueling",
    "make_gru",
    "named_optimizer",
    "orthogonal_mlp",
    "training_key",
    "uniform_mlp",
]
