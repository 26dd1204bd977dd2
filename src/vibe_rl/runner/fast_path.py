"""Chooses the tricks that suit a run, and says whether its networks take the fused kernels."""

import equinox as eqx
import jax

from vibe_rl.accel.compiler_options import compiler_options
from vibe_rl.accel.kernels import library
from vibe_rl.accel.kernels.mlp import fusable
from vibe_rl.accel.single_thread import is_small, single_thread_device
from vibe_rl.algorithms.base import Agent
from vibe_rl.algorithms.replay.base import Replay, replay_in
from vibe_rl.nn.mlp import MLP, dense_parameters
from vibe_rl.runner.distributed.placement import Placement
from vibe_rl.types import AgentState, PyTree


def tuned(
    agent: Agent, placement: Placement, shapes: AgentState
) -> tuple[Placement, dict[str, str] | None]:
    """The placement and the compiler's options that suit the cost that the agent declares."""
    if placement.mesh is not None:
        return placement, None
    cost, layers = agent.update_cost, _fused_layers((shapes.policy, _networks(shapes.learner)))
    fused = cost is not None and bool(layers) and all(layers)
    rollout_inputs = agent.min_budget * agent.num_features
    small = is_small(cost, agent.task.num_envs, rollout_inputs, fused=fused)
    if small:
        placement = Placement(None, placement.group, single_thread_device())
    replays = cost is not None and replay_in(shapes) is not None
    return placement, compiler_options(small=small, replays=replays, fused=fused)


def kernel_notice(policy: PyTree, placement: Placement) -> str:
    with placement.tracing():
        if any(_fused_layers(policy)):
            return f"The networks run in fused {library.chosen()} kernels."
        reason = library.obstacle() or "only an MLP with tanh or relu is fused"
    return f"The networks run in plain JAX: {reason}."


def _networks(learner: PyTree) -> list[PyTree]:
    """Such as critics, which the policy does not hold."""
    parts = jax.tree.leaves(learner, is_leaf=lambda part: isinstance(part, eqx.Module))
    return [part for part in parts if isinstance(part, eqx.Module) and not isinstance(part, Replay)]


def _fused_layers(policy: PyTree) -> list[bool]:
    """For each MLP and each other matrix in `policy`, which may hold only shapes."""

    def is_fused(mlp: MLP) -> bool:
        parameters = dense_parameters(mlp)
        batch = parameters and jax.ShapeDtypeStruct((1, parameters[0].shape[0]), "float32")
        return fusable(batch, parameters, mlp.activation)

    parts = jax.tree.leaves(policy, is_leaf=lambda part: isinstance(part, MLP))
    layers = (part for part in parts if isinstance(part, MLP) or part.ndim > 1)
    return [isinstance(part, MLP) and is_fused(part) for part in layers]
