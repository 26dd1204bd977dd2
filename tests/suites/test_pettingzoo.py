"""Several agents with one policy, against PettingZoo's own steps."""

import contextlib
import re
import sys
import types

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from runs import column, train
from toys import small
from vibe_rl.cli import main
from vibe_rl.env import make
from vibe_rl.runner.collect.host_env import open_env

pettingzoo = pytest.importorskip("pettingzoo")


class Relay(pettingzoo.ParallelEnv):
    """One agent terminates after two steps, and the other is cut after four. A step pays 1."""

    possible_agents = ("early", "late")

    def observation_space(self, agent):
        return Box(0, 9, (1,))

    def action_space(self, agent):
        return Discrete(3)

    def shown(self):
        mask = np.arange(3) == self.time % 3
        obs = {agent: np.float32([self.time + 1]) for agent in self.agents}
        return obs, {agent: {"action_mask": mask} for agent in self.agents}

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return self.shown()

    def step(self, actions):
        assert actions == dict.fromkeys(self.agents, self.time % 3)
        self.time += 1
        obs, info = self.shown()
        stopped = {agent: agent == "early" and self.time == 2 for agent in actions}
        cut = dict.fromkeys(actions, self.time == 4)
        self.agents = [agent for agent in actions if not (stopped[agent] or cut[agent])]
        return obs, dict.fromkeys(actions, 1.0), stopped, cut, info


@pytest.fixture
def relay(monkeypatch):
    monkeypatch.setitem(sys.modules, "relay", types.ModuleType("relay"))
    sys.modules["relay"].parallel_env = Relay
    return "pettingzoo:relay"


def test_simple_spread_steps_as_it_does_alone():
    theirs = pytest.importorskip("mpe2.simple_spread_v4").parallel_env(max_cycles=3)
    with contextlib.closing(
        open_env(*make("pettingzoo:mpe2.simple_spread_v4", max_cycles=3))
    ) as env:
        pool, agents, total = env.pool(6), theirs.possible_agents, 0
        obs, own = pool.reset([0, 0, 0, 7, 0, 0]), theirs.reset(seed=7)[0]
        for actions in np.random.default_rng(0).integers(5, size=(7, 6)):
            np.testing.assert_array_equal(obs[3:], [own[agent] for agent in agents])
            new = pool.step(actions)
            own, *outcome, _ = theirs.step(dict(zip(agents, actions[3:], strict=True)))
            for ours, expected in zip(new[1:5], (own, *outcome), strict=True):
                np.testing.assert_array_equal(ours[3:], [expected[agent] for agent in agents])
            obs, total = new.obs, total + sum(outcome[0].values())
            assert (3 in new.endings) == (not theirs.agents)
            if not theirs.agents:
                assert new.totals[3]["episode_return"] == pytest.approx(total)
                own, total = theirs.reset()[0], 0


def test_the_row_of_an_agent_that_has_left_repeats_a_teammates(relay):
    with contextlib.closing(open_env(*make(relay))) as env:
        pool = env.pool(2)
        pool.reset([0, 0])
        steps = [pool.step(np.full(2, time % 3)) for time in range(4)]
    assert [step.mirrors is None or step.mirrors.tolist() for step in steps] == [
        1,
        1,
        [1, 1],
        [1, 1],
    ]
    assert [step.terminated.tolist() for step in steps] == [[0, 0], [1, 0], [0, 0], [0, 0]]
    assert [step.truncated.tolist() for step in steps] == [[0, 0]] * 3 + [[1, 1]]
    assert steps[-1].totals[0]["episode_return"] == 6
    last = steps[-1]
    assert (last.next_obs.parts[0][1], last.obs.parts[0].tolist()) == (5, [[1], [1]])


class Lonely(pettingzoo.ParallelEnv):
    """Two agents never join. The third is paid its action, in the only state that there is."""

    possible_agents = ("absent", "present", "away")

    def observation_space(self, agent):
        return Discrete(1)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = ["present"]
        return {"present": 0}, {}

    def step(self, actions):
        self.agents = []
        return *({"present": x} for x in (0, float(actions["present"]), True, False)), {}


def test_absent_agents_teach_nothing(relay):
    sys.modules["relay"].parallel_env = Lonely
    result = train(relay, small("dqn", lr=0.02), total_timesteps=900, num_envs=1)
    np.testing.assert_allclose(result.policy.q_values(0), [0, 1], atol=0.05)


@pytest.mark.parametrize("algorithm", ["ppo", pytest.param("dqn", marks=pytest.mark.slow)])
def test_a_run_logs_the_team_and_each_agent_and_resumes(algorithm, relay, capsys):
    result = train(relay, small(algorithm), num_envs=2, total_timesteps=128, eval_episodes=7)
    assert result.evaluation == (6, 0, 4)
    assert result.eval_info == {"return_early": 2, "return_late": 4}
    logged = {"episode_return": 6, "episode_length": 4, "return_early": 2, "return_late": 4}
    for name, value in logged.items():
        assert column(result.metrics, name) == [value] * 16
    assert not main(["resume", "run", "--runner.total_timesteps", "256"])
    assert not main(["check", relay, "--steps", "9"])
    assert main(["eval", "run", "--record", "a.npz"]) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("mpe2.simple_adversary_v3", "observation_space of agent_0 is .* that of adversary_0"),
        ("mpe2", "has no parallel_env"),
        ("mpe2.simple_spread_v4 --env-kwargs n=2", "has no option 'n'"),
        ("mpe2.simple_spread_v4 --runner.frame_stack 2", "neither wrappers nor"),
        ("mpe2.simple_spread_v4 --runner.env_processes 2", "step in this process"),
    ],
)
def test_mistakes_are_named(words, message, capsys):
    pytest.importorskip("mpe2")
    assert main(["train", "ppo", "--env-id", *f"pettingzoo:{words}".split()]) == 2
    assert re.search(message, capsys.readouterr().err)
