"""Every picture has a title, one style of number, and no spikes from parallel episodes."""

from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot

from vibe_rl.blocking import Blocking, plot_blocking
from vibe_rl.experiments import compare
from vibe_rl.plotting import PlotConfig, plot_reward_curve
from vibe_rl.sb3.common.results_plotter import plot_curves

pytestmark = pytest.mark.filterwarnings("error")


def plot(*args, **options):
    return plot_reward_curve(*args, **options).axes[0]


def ticks(axis):
    assert axis.get_offset_text().get_text() == ""
    return {label.get_text().replace("\N{MINUS SIGN}", "-") for label in axis.get_ticklabels()}


def test_the_title_says_what_the_runs_share(write_run):
    for name, algorithm, env_id in (("a", "ppo", "X-v0"), ("b", "dqn", "X-v0"), ("c", "ppo", "Y")):
        rows = [{"step": 1, "episode_return": 1, "eval_return": 1}]
        write_run(name, rows, algorithm=algorithm, env_id=env_id)
    titles = [plot(list(names)).get_title() for names in ("a", "ab", "ac", "bc")]
    assert titles == ["ppo on X-v0", "X-v0", "ppo", "2 runs"]
    assert plot("a", config=PlotConfig(title="")).get_title() == ""
    assert compare(["a", "b"], unfinished=True).plot().axes[0].get_title() == "X-v0"


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (-2e6, 2e6, {"-1.5M", "0", "500k", "2M"}),
        (-0.3, 0.3, {"-0.3", "0", "0.1"}),
        (1e9, 1e9 + 4, {"1B", "1.000000002B"}),
        (0, 8e-5, {"0", "0.00002"}),
        (0, 4e20, {"0", "1.5e+20"}),
    ],
)
def test_each_tick_tells_its_whole_value(low, high, expected, write_run):
    axes = plot(write_run("a", {0: low, 4000: high}), smooth=0)
    assert expected <= ticks(axes.yaxis)
    assert {"500", "1k", "2.5k"} <= ticks(axes.xaxis)


def test_the_other_pictures_have_the_same_style():
    results = [Blocking("ff", load, 0.1, 0.09, 0.11, 100) for load in (1e6, 3e6)]
    plot_curves([(np.array([0, 3e6]), np.array([0, 3e6]))], "timesteps", "$\\task{$")
    figures = plot_blocking(results), pyplot.gcf()
    pyplot.close()
    for figure in figures:
        figure.draw_without_rendering()
        assert figure.axes[0].get_title() and "1.5M" in ticks(figure.axes[0].xaxis)


def test_episodes_that_end_together_are_one_point(write_run):
    rows = [{"step": n, "episode_return": n + off} for n in (100, 200, 600) for off in (-50, 50)]
    assert plot(write_run("a", rows)).lines[1].get_xydata().tolist() == [
        [n, n] for n in (100, 200, 600)
    ]


def test_the_default_window_spans_the_bursts_of_a_dense_log(write_run):
    run = write_run("a", {step: step // 30 % 2 for step in range(6001)})
    # 120 steps on each side are four whole bursts of 0 and 1, and one more episode.
    assert plot(run).lines[0].get_ydata()[200:-200] == pytest.approx(0.5, abs=0.5 / 240)
    assert np.ptp(plot(run, smooth=10).lines[0].get_ydata()) == 1


def test_a_mean_of_many_episodes_does_not_drown_its_neighbours(write_run):
    rows = [{"step": 100, "episode_return": 20, "episodes": 5000}]
    rows += [{"step": 200, "episode_return": 80}, {"step": 300, "episode_return": 90}]
    assert plot(write_run("a", rows)).lines[0].get_ydata().tolist() == [20, 85, 85]


def test_control_characters_and_stray_bytes_are_drawn_as_text(write_run):
    key = "k\x1b[0m\udcfe"
    run = write_run("r\x07\udcff", [{"step": 1, key: 1}])
    axes = plot(run, y_key=key, save_path="out.svg")
    assert axes.get_title() == axes.get_legend().get_texts()[0].get_text() == r"r\x07\udcff"
    assert axes.get_ylabel() == r"K\x1b[0m\udcfe"
    assert ElementTree.parse("out.svg").getroot().tag.endswith("svg")
