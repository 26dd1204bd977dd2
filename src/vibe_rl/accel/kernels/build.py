"""Compiles the kernels, once for each instruction set. The package's build runs this file by path.

The compiler is the `ziglang` package, so nobody needs one on their system.
"""

import importlib.util
import platform
import subprocess
import sys
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
# From the slowest up, as `vibe_rl_level` counts them.
INSTRUCTION_SETS = {
    "portable": (),
    "AVX2": ("-mavx2", "-mfma"),
    "AVX-512": ("-mavx512f", "-mfma", "-mprefer-vector-width=512"),
}
_FLAGS = (
    *("-std=c++20", "-O3", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-exceptions"),
    *("-fno-rtti", "-fno-math-errno", "-fno-trapping-math"),
)
# For each system and machine, Zig's target and the wheel's tag.
_TARGETS = {
    ("linux", "x86_64"): ("x86_64-linux-gnu.2.17", "manylinux_2_17_x86_64"),
    ("linux", "aarch64"): ("aarch64-linux-gnu.2.17", "manylinux_2_17_aarch64"),
    ("darwin", "arm64"): ("aarch64-macos.11.0", "macosx_11_0_arm64"),
}


def library_path(instruction_set: str, folder: Path = HERE) -> Path:
    """The name holds a checksum of the source, so a stale library is never loaded."""
    sources = sorted(path for path in HERE.iterdir() if path.suffix in (".h", ".cc"))
    checksum = zlib.crc32("".join(path.read_text("utf-8") for path in sources).encode())
    return folder / f"{instruction_set}-{checksum:08x}.so"


def compile_all(folder: Path, compiler: Sequence[str], machine: str) -> list[Path]:
    """`compiler` is a command that takes GCC's flags."""
    jaxlib = importlib.util.find_spec("jaxlib")
    assert jaxlib is not None and jaxlib.origin is not None
    headers = Path(jaxlib.origin).parent / "include"

    def compile_one(name: str) -> Path:
        path = library_path(name, folder)
        flags = *_FLAGS, *INSTRUCTION_SETS[name], f"-isystem{headers}"
        subprocess.run([*compiler, *flags, HERE / "kernels.cc", "-o", path], check=True)
        return path

    with ThreadPoolExecutor() as pool:
        return list(
            pool.map(compile_one, INSTRUCTION_SETS if machine == "x86_64" else ["portable"])
        )


def build() -> tuple[list[Path], str | None]:
    """The libraries and their wheel's tag. Any other platform gets none, and uses plain JAX."""
    if (sys.platform, platform.machine()) not in _TARGETS:
        return [], None
    target, tag = _TARGETS[sys.platform, platform.machine()]
    # The source uses no C++ library, and `zig c++` would spend a minute on building one.
    zig = sys.executable, "-m", "ziglang", "cc", "-target", target, "-nostdlib++", "-g0"
    built = compile_all(HERE, zig, platform.machine())
    for stale in set(HERE.glob("*.so")) - set(built):
        stale.unlink()
    return built, tag


if __name__ == "__main__":
    print(*build()[0], sep="\n")
