"""The docs' examples run, and their tables of settings match the code."""

import dataclasses
import inspect
import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import pytest

from vibe_rl.algorithms.registry import ALGORITHMS, BUILT_IN
from vibe_rl.cli import main
from vibe_rl.configs.flags import shown_help
from vibe_rl.options import shown_value
from vibe_rl.runner import RunnerConfig

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    runs = tmp_path_factory.mktemp("docs") / "runs"
    for seed, name in enumerate("ab"):
        flags = f"--runner.total_timesteps 4e3 --runner.eval_every 0 --runner.seed {seed}"
        assert main(["train", "cartpole_ppo", *flags.split(), "--run-dir", str(runs / name)]) == 0
    return runs


def run_command(line):
    words = shlex.split(re.sub(r"^uv run (--group \w+ )*", "", line), comments=True)
    if words[0] != "vibe-rl":  # The tests themselves, and the benchmarks.
        assert words[0] == "pytest" or (ROOT / words[0]).exists()
        return
    try:
        status = main(words[1:])
    except SystemExit as stop:
        status = stop.code
    assert status == 0, line


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, two_runs, request):
    shutil.copytree(two_runs, "runs", symlinks=True)
    request.addfinalizer(lambda: ALGORITHMS.pop("reinforce", None))
    names = {"__name__": "example"}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            for line in code.splitlines():
                run_command(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]*)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_public_modules_declare_their_names():
    for path in re.findall(r"^::: (.+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE):
        found = pkgutil.resolve_name(path)
        public = [getattr(found, x) for x in found.__all__] if inspect.ismodule(found) else [found]
        assert [x for x in public if callable(x) and not x.__doc__] == [], path


def settings_table(kind):
    rows = (
        f"| `{field.name}` | `{shown_value(field.default)}` | {shown_help(kind, field)} |\n"
        for field in dataclasses.fields(kind)
    )
    return f"## {kind.__name__}\n\n| Field | Default | Meaning |\n|---|---|---|\n{''.join(rows)}"


@pytest.mark.parametrize("kind", [RunnerConfig, *(algorithm.config for algorithm in BUILT_IN)])
def test_the_reference_lists_every_setting(kind):
    assert settings_table(kind) in (ROOT / "docs/configuration.md").read_text()
