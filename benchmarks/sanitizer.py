"""Runs the kernels' property tests under AddressSanitizer. It needs Linux and g++.

First it makes a kernel read past an array on purpose, to show that the sanitiser would notice.
"""

import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from vibe_rl.accel.kernels.build import compile_all

TESTS = Path(__file__).parents[1] / "tests" / "accel" / "test_kernels.py"
LOADING = """
import pathlib, sys, numpy, pytest
from vibe_rl.accel.kernels import library
library.HERE = pathlib.Path(sys.argv[1])
"""
OVERFLOW = """
x, weight = numpy.ones((1, 4), "f"), numpy.ones((4, 64), "f")
library.call("forward", [1, 1, 128, *[0] * 9], [(4, 64)], (x, weight, weight[0]))[0].tolist()
"""
PROPERTIES = 'sys.exit(pytest.main([sys.argv[2], "-n0", "-q", "-s", "-k", "not threads"]))'


def main() -> int:
    runtime = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    # The sanitiser must find C++'s own library at the start, or it fails on the first exception.
    env = os.environ | {"LD_PRELOAD": f"{runtime} libstdc++.so.6", "ASAN_OPTIONS": "detect_leaks=0"}
    with tempfile.TemporaryDirectory() as folder:
        compile_all(Path(folder), ["g++", "-g", "-fsanitize=address"], platform.machine())
        command = [sys.executable, "-c", LOADING + OVERFLOW, folder, TESTS]
        trial = subprocess.run(command, env=env, capture_output=True, text=True)
        if "heap-buffer-overflow" not in trial.stderr:
            sys.exit(f"The sanitiser missed an overflow.\n{trial.stderr}")
        print("The sanitiser caught the deliberate overflow.", flush=True)
        command[2] = LOADING + PROPERTIES
        return subprocess.run(command, env=env).returncode


if __name__ == "__main__":
    sys.exit(main())
