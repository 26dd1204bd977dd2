"""The docs' examples run, and their tables of settings match the code."""

import ast
import dataclasses
import inspect
import pkgutil
import re
import shlex
import shutil
import sys
from pathlib import Path

import gymnasium
import jax
import pytest

from vibe_rl.algorithms.registry import ALGORITHMS, BUILT_IN
from vibe_rl.cli import main
from vibe_rl.configs.flags import shown_help
from vibe_rl.env import registry, user_modules
from vibe_rl.options import shown_value
from vibe_rl.runner import RunnerConfig

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# A block that starts with a file's name is not run. It is an excerpt if the file is in examples/,
# and otherwise the reader is to save it under that name.
FILE_NAME = re.compile(r"# (\S+\.py)\n")
GUIDES = {*ROOT.glob("docs/guides/*.md"), ROOT / "docs/warm-starts.md"}


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    runs = tmp_path_factory.mktemp("docs") / "runs"
    for seed, name in enumerate("ab"):
        flags = f"--runner.total_timesteps 4e3 --runner.eval_every 0 --runner.seed {seed}"
        assert main(["train", "cartpole_ppo", *flags.split(), "--run-dir", str(runs / name)]) == 0
    return runs


@pytest.fixture
def own_registries(tmp_path, monkeypatch):
    """Forget what a page registers, and the modules that it imports from its directory."""
    monkeypatch.syspath_prepend(tmp_path)
    registries = ALGORITHMS, registry._REGISTERED, gymnasium.registry, user_modules.foreign_modules
    before = [known.copy() for known in registries]
    yield
    own = {path.stem for path in tmp_path.glob("*.py")} | {"examples"}
    for name in [name for name in sys.modules if name.partition(".")[0] in own]:
        del sys.modules[name]
    for known, old in zip(registries, before, strict=True):
        if known is gymnasium.registry:  # A package that the page imported keeps its ids.
            old |= {id: spec for id, spec in known.items() if isinstance(spec.entry_point, str)}
        known.clear()
        known.update(old)


def shortened(line):
    """A guide's command with a fifth of its budget and two seeds. Its scores are not checked."""
    line = re.sub(r"(?<=total_timesteps )\S+", lambda budget: f"{float(budget[0]) / 5:.0f}", line)
    return re.sub(r"--seeds \d+", "--seeds 2", line)


def run_command(line):
    words = shlex.split(re.sub(r"^uv run (--(group|with) \S+ )*", "", line), comments=True)
    if words[0] != "vibe-rl":  # The tests themselves, and the benchmarks.
        assert words[0] == "pytest" or (ROOT / words[0]).exists()
        return
    try:
        status = main(words[1:])
    except SystemExit as stop:
        status = stop.code
    assert status == 0, line


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[] if page.name == "README.md" else pytest.mark.slow)
        for page in PAGES
        if BLOCK.search(page.read_text())
    ],
)
def test_examples_run(page, two_runs, own_registries):
    if page.name == "suites.md":
        pytest.importorskip("mujoco_playground")
    shutil.copytree(two_runs, "runs", symlinks=True)
    shutil.copytree(ROOT / "examples/forks", "examples/forks")
    names = {"__name__": "example"}
    for language, code in BLOCK.findall(page.read_text()):
        if file := FILE_NAME.match(code):
            if not file[1].startswith("examples/"):
                Path(file[1]).write_text(code)
        elif language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            for line in code.splitlines():
                # Other projects' environments broadcast freely.
                with jax.numpy_rank_promotion("allow" if page.name == "suites.md" else "raise"):
                    run_command(shortened(line) if page in GUIDES else line)


def test_excerpts_match_their_files():
    quoted = set()
    for page in PAGES:
        for _, code in BLOCK.findall(page.read_text()):
            if (file := FILE_NAME.match(code)) and file[1].startswith("examples/"):
                assert f"\n{code[file.end() :]}" in (ROOT / file[1]).read_text(), page.name
                quoted.add(ROOT / file[1])
    assert quoted >= set(ROOT.glob("examples/forks/*.py"))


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


def test_the_benchmarks_import_only_what_exists():
    """No test runs them, and many import inside a function."""
    trees = [ast.parse(path.read_text()) for path in ROOT.glob("benchmarks/**/*.py")]
    names = {
        f"{node.module}.{alias.name}"
        for tree in trees
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("vibe_rl")
        for alias in node.names
    }
    assert "vibe_rl.workers.cores" in names
    for name in names:
        pkgutil.resolve_name(name)
