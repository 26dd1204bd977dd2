"""Parallelised Q-network (Gallici et al. 2025): Q(lambda) with no replay and no target network."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from gymnasium.spaces import Discrete

from vibe_rl.algorithms import losses
from vibe_rl.algorithms.common.hooks import checked_network
from vibe_rl.algorithms.common.minibatches import check_minibatches, minibatch_indices
from vibe_rl.algorithms.common.neural import NeuralAgent, NeuralConfig
from vibe_rl.algorithms.common.off_policy import OffPolicy
from vibe_rl.algorithms.common.updates import gradient_step, init_optimizer, repeat
from vibe_rl.algorithms.common.values import epsilon_greedy_action, epsilon_greedy_outputs
from vibe_rl.nn.distributions import best, pick
from vibe_rl.nn.encoders import Inputs, with_encoder
from vibe_rl.nn.norms import layer_norm_mlp
from vibe_rl.options import option
from vibe_rl.schedule import decayed, linear_schedule
from vibe_rl.trees import in_pieces, merge_time, take_rows
from vibe_rl.types import AgentState, Clock, Cost, Metrics, PolicyOutputs, PyTree, Transition

__all__ = ["PQN", "PQNConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class PQNConfig(NeuralConfig):
    """PQN's hyperparameters."""

    hidden_sizes: tuple[int, ...] = option((128, 128), "Widths of the hidden layers", at_least=1)
    lr: float = option(2.5e-4, "The learning rate", at_least=0)
    max_grad_norm: float | None = option(10.0, "Largest global gradient norm", above=0)
    num_envs: int = option(1, "Environments in total", at_least=1)
    n_steps: int = option(64, "Steps of each environment in a rollout", at_least=1)
    n_minibatches: int = option(16, "Minibatches in an epoch", at_least=1)
    n_epochs: int = option(4, "Passes over each rollout", at_least=1, at_most=10_000)
    q_lambda: float = option(0.95, "Lambda of the targets", at_least=0, at_most=1)
    epsilon_start: float = option(1.0, "First chance of a random action", at_least=0, at_most=1)
    epsilon_end: float = option(0.05, "Last chance of a random action", at_least=0, at_most=1)
    epsilon_decay_steps: int = option(100_000, "Environment steps from first to last", at_least=0)


class PQNLearner(NamedTuple):
    optimizer: PyTree  # Its state. The field's name is part of the checkpoint format.


class PQN(NeuralAgent):
    """Learns action values from the fresh rollouts of many environments. Layer norm steadies it."""

    config: PQNConfig
    gauges: ClassVar[tuple[str, ...]] = ("epsilon", "lr")
    actions: ClassVar[str] = "Discrete"

    @classmethod
    def accepts(cls, action_space: Any) -> bool:
        return isinstance(action_space, Discrete)

    @property
    def rollout_steps(self) -> int:
        return self.config.n_steps

    def make_network(self, key: jax.Array) -> PyTree:
        """From [B, encoded_size] to [B, actions]. `init` puts any encoder in front."""
        sizes = [self.encoded_size, *self.config.hidden_sizes, int(self.task.flat_action_space.n)]
        return layer_norm_mlp(sizes, self.config.activation, key=key)

    def make_optimizer(self, lr: float | jax.Array) -> optax.GradientTransformation:
        """The optimiser, for the learning rate that the schedule gives now."""
        return self.configured_optimizer(lr, max_grad_norm=self.config.max_grad_norm)

    def init(self, key: jax.Array) -> AgentState:
        outputs = int(self.task.flat_action_space.n)
        head = checked_network(self.make_network(key), "make_network", self.encoded_size, outputs)
        network = with_encoder(self.make_encoder(key), head)
        policy = OffPolicy(network, self.make_normalizer(), self.epsilon(jnp.float32(0)))
        return AgentState(
            policy, PQNLearner(init_optimizer(self.optimizer(self.config.lr), network))
        )

    def epsilon(self, step: jax.Array) -> jax.Array:
        """The chance of a random action after `step` environment steps."""
        config = self.config
        ends = config.epsilon_start, config.epsilon_end
        return jnp.float32(linear_schedule(*ends, config.epsilon_decay_steps)(step))

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.uniform(key, (*shape, 2), jnp.float32)

    def act(
        self, policy: OffPolicy, memory: jax.Array | None, obs: PyTree, noise: jax.Array | None
    ) -> tuple[jax.Array, None]:
        q = policy.network(self.inputs(policy.normalizer, obs))
        return epsilon_greedy_action(q, self.action_mask(obs), policy.epsilon, noise), None

    def policy_outputs(
        self, policy: OffPolicy, memory: jax.Array | None, obs: PyTree
    ) -> PolicyOutputs:
        q = policy.network(self.inputs(policy.normalizer, obs))
        return epsilon_greedy_outputs(q, self.action_mask(obs), policy.epsilon)

    def targets(self, policy: OffPolicy, rollout: Transition) -> jax.Array:
        """The lambda returns [T * N], which bootstrap from the best allowed action's value."""

        def value(obs: PyTree) -> jax.Array:
            q = policy.network(self.inputs(policy.normalizer, obs))
            return pick(q, best(q, self.action_mask(obs)))

        next_value = in_pieces(value, merge_time(rollout.next_obs), self.rows_at_once)
        next_value, config = next_value.reshape(rollout.reward.shape), self.config
        return losses.lambda_returns(rollout, next_value, config.gamma, config.q_lambda).ravel()

    def loss(
        self, network: PyTree, inputs: Inputs, action: jax.Array, targets: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Half the mean squared error of a minibatch, and metrics."""
        q = pick(network(inputs), action)
        return optax.l2_loss(q, targets).mean(), {"q_mean": q, "td_error": jnp.abs(q - targets)}

    def update(
        self, state: AgentState, rollout: Transition, key: jax.Array, clock: Clock
    ) -> tuple[AgentState, Metrics]:
        config, policy, flat = self.config, state.policy, merge_time(rollout)
        inputs = self.inputs(policy.normalizer, flat.obs)
        samples = inputs, flat.action, self.targets(policy, rollout)
        lr = decayed(config.lr, config.lr_schedule, clock.progress)
        optimizer = self.optimizer(lr)
        order = minibatch_indices(key, self.min_budget, config.n_minibatches, config.n_epochs)

        def step(carry: PyTree, index: jax.Array) -> tuple[PyTree, Metrics]:
            (network, opt_state), batch = carry, take_rows(samples, order[index])
            network, opt_state, loss, metrics = gradient_step(
                optimizer, opt_state, self.loss, network, *batch, key=jax.random.fold_in(key, index)
            )
            return (network, opt_state), {"loss": loss, **metrics}

        start = policy.network, state.learner.optimizer
        (network, opt_state), metrics = repeat(step, start, len(order))
        normalizer = self.observe(policy.normalizer, flat.obs)
        policy = OffPolicy(network, normalizer, self.epsilon(clock.step))
        metrics |= {"epsilon": policy.epsilon, "lr": lr}
        return AgentState(policy, PQNLearner(opt_state)), metrics

    @property
    def warm_start_sources(self) -> dict[str, str]:
        return {path: path for path in ("policy.network", "policy.normalizer")}

    @property
    def update_cost(self) -> Cost | None:
        return self.cost_of(self.min_budget // self.config.n_minibatches, self.make_network)

    def check(self) -> None:
        check_minibatches(self.config.n_minibatches, self.min_budget)
