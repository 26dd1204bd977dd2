"""Compiles the CPU kernels into a wheel, or in place for an editable install."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        script = Path(self.root, "src", "vibe_rl", "accel", "kernels", "build.py")
        libraries, platform = runpy.run_path(str(script))["build"]()
        if libraries and version != "editable":
            # They use nothing of Python's, so one wheel serves every version of it.
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")
            build_data["artifacts"] += [f"/{path.relative_to(self.root)}" for path in libraries]
