"""The directory that holds everything a run produces."""

from vibe_rl.run_dir.directory import RunDir, find_runs

__all__ = ["RunDir", "find_runs"]
