"""PPO whose shared layers also learn to predict a number from the environment's `info`."""

import dataclasses

import vibe_rl
from vibe_rl import nn
from vibe_rl.algorithms import PPO, PPOConfig, register


class EnergyPendulum:
    """The built-in Pendulum, with the rod's energy in `info`."""

    def __init__(self):
        env, _ = vibe_rl.env.make("Pendulum-v1")
        self.default_params, self.reset, self._step = env.default_params, env.reset, env.step
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def step(self, *args):
        obs, *rest, _ = self._step(*args)
        return obs, *rest, {"energy": obs[0] + obs[2] ** 2 / 30}


@dataclasses.dataclass(frozen=True, kw_only=True)
class AuxiliaryConfig(PPOConfig):
    shared_backbone: bool = True
    energy_coef: float = 0.1


class AuxiliaryPPO(PPO):
    info_extras = {"energy": ()}

    def make_network(self, key):
        head = nn.uniform_mlp([self.config.hidden_sizes[-1], 1], "tanh", key=key)
        return super().make_network(key)._replace(auxiliary=head)

    def loss(self, network, batch):
        loss, metrics = super().loss(network, batch)
        features, _ = network.features(batch.inputs, batch.memory, batch.ended)
        error = ((network.auxiliary(features)[:, 0] - batch.extras["energy"]) ** 2).mean()
        return loss + self.config.energy_coef * error, metrics | {"energy_loss": error}


vibe_rl.env.register("EnergyPendulum-v0", EnergyPendulum)
register("auxiliary_ppo", AuxiliaryConfig, AuxiliaryPPO)

if __name__ == "__main__":
    result = vibe_rl.train("auxiliary_ppo", env="EnergyPendulum-v0", overrides={"algo.gamma": 0.9})
    print(result.evaluation.mean_return, result.metrics[-1]["energy_loss"])
