"""DQN with batch norm and dropout in its network, and an Optax chain for its optimiser."""

import jax
import optax

import vibe_rl
from vibe_rl import nn
from vibe_rl.algorithms import DQN, DQNConfig, register


class NormedDQN(DQN):
    def make_network(self, key):
        first_key, last_key = jax.random.split(key)
        width, *more = self.config.hidden_sizes
        outputs = int(self.task.flat_action_space.n)
        return nn.Sequential(
            nn.uniform_mlp([self.encoded_size, width], self.config.activation, key=first_key),
            nn.BatchNorm(width),
            jax.nn.relu,
            nn.Dropout(0.01),
            nn.uniform_mlp([width, *more, outputs], self.config.activation, key=last_key),
        )

    def make_optimizer(self, lr):
        limit = self.config.max_grad_norm
        return optax.chain(
            optax.identity() if limit is None else optax.clip_by_global_norm(limit),
            optax.nadamw(lr, weight_decay=1e-3),
        )


register("normed_dqn", DQNConfig, NormedDQN)

if __name__ == "__main__":
    print(vibe_rl.train("normed_dqn", env="CartPole-v1").evaluation.mean_return)
