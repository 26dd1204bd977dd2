"""Each public name of the installed Stable-Baselines3 works, or says what to use instead."""

import ast
import importlib
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

import vibe_rl.sb3
from vibe_rl.errors import UsageError
from vibe_rl.sb3 import absent
from vibe_rl.sb3.common.envs import FakeImageEnv
from vibe_rl.sb3.common.torch_layers import NatureCNN

LIGHT = """
import importlib, sys
for name in sys.argv[1:]:
    importlib.import_module(f"vibe_rl.sb3.common.{name}")
    assert not {"jax", "torch", "stable_baselines3", "cv2", "ale_py"} & set(sys.modules), name
"""


def public_names(file):
    """What it defines or exports, read without importing torch."""
    for node in ast.parse(file.read_text()).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            yield node.name
        elif isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
            if target.id == "__all__":
                yield from ast.literal_eval(node.value)
            elif target.id[0].isupper() and not ast.unparse(node.value).startswith("TypeVar"):
                yield target.id


def installed_modules():
    modules = {}
    for spec in filter(None, map(importlib.util.find_spec, ("stable_baselines3", "sb3_contrib"))):
        root = Path(spec.origin).parent
        for file in sorted(root.rglob("*.py")):
            parts = ["vibe_rl.sb3", *file.relative_to(root).with_suffix("").parts]
            names = modules.setdefault(".".join(parts).removesuffix(".__init__"), set())
            names.update(name for name in public_names(file) if not name.startswith("_"))
    return modules


def refusal(statement):
    try:
        exec(statement, {})
    except ImportError as error:
        return str(error)
    return None


MODULES = installed_modules()


@pytest.mark.parametrize("module", MODULES)
def test_each_name_works_or_is_explained(module):
    statements = [f"import {module}", *(f"from {module} import {x}" for x in MODULES[module])]
    advice = (*absent.NAMES.values(), *absent.MODULES.values())
    messages = {refusal(statement) for statement in statements} - {None}
    assert sorted(text for text in messages if not text.endswith(advice)) == []


def test_the_tables_hold_nothing_that_exists():
    folder = Path(vibe_rl.sb3.__file__).parent
    for name in (*absent.MODULES, *absent.MOVED):
        path = folder.joinpath(*name.split("."))
        assert not path.with_suffix(".py").exists() and not (path / "__init__.py").exists(), name


@pytest.mark.parametrize(
    "statement",
    [
        "from vibe_rl.sb3 import TRPO",
        "from vibe_rl.sb3 import trpo",
        "from vibe_rl.sb3.ars.policies import LinearPolicy",
        "import vibe_rl.sb3.trpo",
    ],
)
def test_the_advice_shows_in_any_form_of_import(statement):
    assert re.fullmatch(r"vibe_rl.sb3 has no .*\. Use PPO, .*", refusal(statement))


def test_an_absent_name_is_an_ordinary_missing_attribute():
    assert not hasattr(vibe_rl.sb3, "ARS") and not hasattr(vibe_rl.sb3, "trpo")
    with pytest.raises(AttributeError, match="Nothing here reads or writes a pickle"):
        _ = vibe_rl.sb3.common.save_util.load_from_pkl
    assert "cannot import name 'Nothing'" in refusal("from vibe_rl.sb3.common.utils import Nothing")
    assert "No module named" in refusal("import vibe_rl.sb3.common.nothing")


def test_a_moved_module_holds_the_same_objects():
    moved = importlib.import_module("vibe_rl.sb3.common.vec_env.vec_transpose")
    assert moved.VecTransposeImage is vibe_rl.sb3.VecTransposeImage
    assert importlib.import_module("vibe_rl.sb3.ppo.ppo").PPO is vibe_rl.sb3.PPO


def test_a_built_in_extractor_can_be_named_but_not_built():
    options = {"features_extractor_class": NatureCNN, "features_extractor_kwargs": {"width": 8}}
    with pytest.raises(UsageError, match="CnnPolicy takes features_dim"):
        vibe_rl.sb3.PPO("MlpPolicy", FakeImageEnv(), policy_kwargs=options)
    with pytest.raises(UsageError, match="NatureCNN cannot be built here"):
        NatureCNN(FakeImageEnv().observation_space)


def test_the_helpers_import_nothing_heavy():
    names = "atari_wrappers callbacks env_checker env_util envs logger preprocessing save_util"
    names += " results_plotter type_aliases utils vec_env.util wrappers.time_feature zoo_wrappers"
    done = subprocess.run([sys.executable, "-c", LIGHT, *names.split()], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
