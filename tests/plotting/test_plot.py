import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from vibe_rl.errors import UsageError
from vibe_rl.plotting import (
    DEEPMIND,
    PlotConfig,
    get_colors,
    plot_reward_curve,
    reset_palette,
    set_palette,
)
from vibe_rl.plotting.runs import group_runs, locate_runs
from vibe_rl.plotting.series import read_series, smoothed, summarise
from vibe_rl.run_dir import RunDir

pytestmark = pytest.mark.filterwarnings("error")


def plot(*args, **kwargs):
    return plot_reward_curve(*args, **kwargs).axes[0]


def points(line):
    return line.get_xydata().tolist()


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def group_sizes(paths, group_by="auto"):
    return {name: len(runs) for name, runs in group_runs(locate_runs(paths), group_by).items()}


def test_one_run_is_smoothed_over_its_raw_values(write_run):
    axes = plot(RunDir.at(write_run("a", {1: 1, 2: 2, 3: 6})), smooth=1)
    smooth, raw = axes.lines
    assert points(smooth) == [[1, 1.5], [2, 3], [3, 4]]
    assert points(raw) == [[1, 1], [2, 2], [3, 6]]
    assert raw.get_alpha() < 0.5 and raw.get_zorder() < smooth.get_zorder()
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Step", "Episode Return")


def test_arguments_override_the_config(write_run):
    config = PlotConfig(smooth_mode="ema", smooth_radius=50)
    axes = plot(write_run("a", {1: 1, 2: 4}), smooth=3, style="dark_background", config=config)
    assert points(axes.lines[0]) == [[1, 1], [2, 3]]
    assert axes.get_facecolor() == (0, 0, 0, 1)


def test_untidy_rows_are_skipped_sorted_and_merged_by_their_episodes(write_run):
    rows = [
        {"step": 9, "episode_return": 5},
        {"step": 1, "loss": 3},
        {"step": 2, "episode_return": None},
        {"step": 3, "episode_return": "high"},
        {"step": 3, "episode_return": "3"},
        {"step": 10**400, "episode_return": 1},
        {"episode_return": 7},
        {"step": 4, "episode_return": 10, "episodes": 3},
        {"step": 4, "episode_return": 2},
    ]
    assert points(plot(write_run("a", rows), smooth=0).lines[0]) == [[4, 8], [9, 5]]
    assert points(plot("a", smooth=5).lines[0]) == [[4, 7.4], [9, 7.4]]


@pytest.mark.parametrize(("shaded", "half"), [("std", 2), ("stderr", 2 / 3**0.5), ("none", None)])
def test_seeds_give_a_mean_and_a_band(write_run, shaded, half):
    runs = [
        write_run("ppo_seed0", {0: 0, 10: 10}),
        write_run("ppo_seed1", {0: 2, 5: 7, 10: 12}),
        write_run("ppo_seed2", {0: 4, 10: 14}),
    ]
    axes = plot(runs, config=PlotConfig(smooth_radius=0, shaded=shaded))
    assert [points(line) for line in axes.lines] == [[[0, 2], [5, 7], [10, 12]]]
    assert legend(axes) == ["ppo (3 runs)"]
    if half is None:
        assert not axes.collections
    else:
        x, y = axes.collections[0].get_paths()[0].vertices.T
        assert sorted(y[x == 5]) == pytest.approx([7 - half, 7 + half])


def test_a_short_seed_is_not_extended(write_run):
    runs = write_run("x_seed0", {0: 0, 10: 100}), write_run("x_seed1", {0: 0, 10: 2, 20: 4})
    axes = plot(runs, smooth=0)
    both, one = axes.lines
    assert points(both) == [[0, 0], [10, 51]]
    assert (points(one)[-1], one.get_linestyle()) == ([20, 4], "--")
    assert axes.collections[0].get_paths()[0].vertices[:, 0].max() == 10
    assert legend(axes) == ["x (2 runs)", "only some of the runs"]


def test_seeds_that_never_overlap_still_show(write_run):
    axes = plot([write_run("x_seed0", {1: 5}), write_run("x_seed1", {2: 7})])
    assert points(axes.lines[-1]) == [[1, 5], [2, 7]]


def test_a_single_point_is_visible(write_run):
    figure = plot_reward_curve(write_run("a", {100: 5}))
    figure.axes[0].get_legend().remove()
    figure.canvas.draw()
    pixels = np.asarray(figure.canvas.buffer_rgba())
    assert (pixels == (0x00, 0x77, 0xBB, 0xFF)).all(axis=-1).sum() > 50


def test_a_long_run_keeps_its_extremes_and_has_short_ticks(write_run):
    returns = {step * 100: step % 7 for step in range(20_001)} | {1_234_500: 99}
    axes = plot(write_run("a", returns))
    raw = points(axes.lines[1])
    assert len(raw) < 9000 and [1_234_500, 99] in raw and raw[-1][0] == 2_000_000
    assert {"0", "500k", "1.5M"} <= {label.get_text() for label in axes.get_xticklabels()}


def test_runs_are_grouped_by_algorithm_and_environment(write_run):
    def run(name, algorithm, env_id, **rest):
        return write_run(name, {1: 1}, algorithm=algorithm, env_id=env_id, algo={"lr": 1}, **rest)

    runs = [run("a", "ppo", "A-v0"), run("b", "ppo", "A-v0"), run("c", "dqn", "A-v0")]
    assert group_sizes([*runs, "a/logs/metrics.jsonl"]) == {"ppo": 2, "dqn": 1}
    assert group_sizes(runs, "none") == {"a": 1, "b": 1, "c": 1}
    others = [run("d", "ppo", "B-v0"), run("e", "ppo", "B-v0", env_kwargs={"size": 9})]
    others.append(run("f", "ppo", "B-v0", env_wrappers=["mine.Sticky(p=0.5)"]))
    assert group_sizes(["a", *others]) == {
        "ppo on A-v0": 1,
        "ppo on B-v0": 1,
        "ppo on B-v0 size=9": 1,
        "ppo on B-v0 mine.Sticky(p=0.5)": 1,
    }


@pytest.mark.parametrize(
    ("path", "config", "name"),
    [
        ("a", {"algo": "sac"}, "sac"),
        ("a", {"algo": {"lr": 1}, "algo_name": "td3"}, "td3"),
        ("ppo_cartpole_20260215_143022", {}, "ppo_cartpole"),
        ("ppo_cartpole_20260215_143022-2/seed_3", {"algo": {}}, "ppo_cartpole"),
    ],
)
def test_where_a_name_comes_from(write_run, path, config, name):
    assert group_sizes(write_run(path, {1: 1}, **config)) == {name: 1}


def test_a_directory_of_seeds_is_its_seeds_and_equal_names_stay_apart(write_run):
    for path in ("a/seed_0", "a/seed_1", "b/seed_0"):
        write_run(path, {1: 1})
    assert group_sizes(["a", "b"]) == {"a": 2, "b": 1}
    assert list(group_sizes(["a", "b"], "none")) == ["a/seed_0", "seed_1", "b/seed_0"]


def test_labels_follow_the_keys_and_a_run_without_them_is_left_out(write_run, caplog):
    write_run("a", [{"wall_time": 1, "approx_kl": 2}])
    axes = plot(["a", write_run("b", {1: 1})], "wall_time", "approx_kl")
    assert (axes.get_xlabel(), axes.get_ylabel(), legend(axes)) == ("Wall Time", "Approx KL", ["a"])
    assert "Left out b" in caplog.text
    axes = plot("a", "wall_time", "approx_kl", config=PlotConfig(ylabel="Episode Return"))
    assert axes.get_ylabel() == "Episode Return"


def test_users_text_is_not_markup(write_run):
    text = r"_cost $\oops{$"
    config = PlotConfig(title=text, xlabel=text, ylabel=text)
    axes = plot(write_run(text, {1: 1}), config=config, save_path="out.png")
    assert (axes.get_title(), legend(axes)) == (text, [text])


def test_size_and_format_of_the_file(write_run):
    config = PlotConfig(figsize=(4, 3), dpi=50, save_format="svg")
    plot(write_run("a", {1: 1}), config=config, save_path="new/curve.PNG")
    plot("a", config=config, save_path="new/curve")
    with Image.open("new/curve.PNG") as image:
        assert (image.format, image.size) == ("PNG", (200, 150))
    assert "<svg" in Path("new/curve.svg").read_text()


def test_the_palette_cycles_and_resets(write_run):
    runs = [write_run(name, {1: 1}) for name in "abc"]
    set_palette(["red", "#00FF00"])
    try:
        assert [line.get_color() for line in plot(runs).lines] == ["red", "#00FF00", "red"]
    finally:
        reset_palette()
    for palette in ([], "red", ["red", "reddish"]):
        with pytest.raises(UsageError, match="colour"):
            set_palette(palette)
    assert get_colors() == DEEPMIND
    assert DEEPMIND[:4] == ["#0077BB", "#EE7733", "#009988", "#CC3311"]
    assert len(set(DEEPMIND)) == 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"run_dirs": ["a", "absent"]}, "absent does not exist"),
        ({"run_dirs": "nothing"}, "has no logs/metrics.jsonl"),
        ({"run_dirs": []}, "nothing to plot"),
        ({"run_dirs": None}, "not None"),
        ({"run_dirs": "empty"}, "no metrics in"),
        ({"y_key": "loss"}, "'loss'. The keys are episode_return, step"),
        ({"x_key": "time"}, "'time'. The keys are"),
        ({"smooth": -1}, "smooth must be"),
        ({"style": "ggplt"}, "Try ggplot"),
        ({"group_by": "seed"}, "auto, config, none"),
        ({"config": {}}, "PlotConfig"),
        ({"save_path": "out/curve.docx"}, "png, pdf"),
        ({"save_path": "a"}, "is a directory"),
        ({"save_path": "a/logs/metrics.jsonl/curve.png"}, "not a directory"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(write_run, arguments, message):
    write_run("a", {1: 1})
    write_run("empty", {})
    Path("nothing/below").mkdir(parents=True)
    with pytest.raises(UsageError, match=message):
        plot_reward_curve(**{"run_dirs": "a", "save_path": "out/curve.png", **arguments})
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("smooth_radius", 1.5),
        ("smooth_mode", "median"),
        ("shaded", None),
        ("figsize", (8,)),
        ("figsize", (8, float("nan"))),
        ("dpi", 0),
        ("dpi", 10**6),
        ("save_format", "docx"),
        ("title", 3),
        ("ylabel", None),
    ],
)
def test_a_bad_setting_is_named(field, value):
    with pytest.raises(UsageError, match=field):
        PlotConfig(**{field: value})


def test_plotting_leaves_the_process_as_it_was(write_run, monkeypatch):
    write_run("a", {1: 1, 2: 2})
    monkeypatch.delenv("MPLBACKEND")
    code = """
import sys
from vibe_rl.plotting import PlotConfig, plot_reward_curve
config = PlotConfig()
print("matplotlib" in sys.modules)
import matplotlib
before = dict(dict.items(matplotlib.rcParams))
plot_reward_curve("a", config=config, save_path="out.png")
print(dict(dict.items(matplotlib.rcParams)) != before)
print("jax" in sys.modules, "matplotlib.pyplot" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"False"] * 4


def test_a_parent_gives_the_runs_below_it_and_configs_can_keep_them_apart(write_run):
    for name, lr in (("x/seed_10", 1), ("x/seed_2", 1), ("y/deep/er/seed_0", 2), (".hidden", 3)):
        write_run(f"runs/{name}", {1: lr}, algorithm="ppo", algo={"lr": lr})
    Path("runs/x/loop").symlink_to("..")
    assert [run.path.name for run in locate_runs("runs")] == ["seed_2", "seed_10", "seed_0"]
    assert legend(plot("runs")) == ["ppo (3 runs)"]
    assert legend(plot("runs", group_by="config")) == ["x (2 runs)", "er"]


def test_a_bootstrap_band_uses_the_runs_that_reach_each_step(write_run):
    for seed, rows in enumerate([{0: 0, 1: 2}, {0: 3, 1: 4}, {0: 9}]):
        write_run(f"a/seed_{seed}", rows)
    summary = summarise(
        [
            smoothed(read_series(run.log, "step", "episode_return"), PlotConfig(0))
            for run in locate_runs("a")
        ]
    )
    assert np.array(summary.band("ci")).tolist() == [[0, 2], [9, 4]]
