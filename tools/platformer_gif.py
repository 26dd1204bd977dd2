"""Films a trained platformer agent as a small looping GIF."""

import argparse
import io
import sys

import gymnasium
import numpy as np
from PIL import Image

import vibe_rl
from vibe_rl.arguments import Parser
from vibe_rl.errors import StorageError, UsageError
from vibe_rl.files import write_atomically
from vibe_rl.options import convert
from vibe_rl.policy.policy import parts_of

COLOURS = 40
FRAME_MILLISECONDS = 70  # A decision lasts 67, and a GIF counts in tens.


def film(source: str, seed: int, start: float, seconds: float) -> list[np.ndarray]:
    policy = vibe_rl.load_policy(source)
    origin = parts_of(policy).origin
    if not origin.env_id.startswith("Platformer-") or origin.frame_stack > 1:
        raise UsageError(f"{source} was not trained on a Platformer stage, one frame at a time.")
    env = gymnasium.make(f"vibe_rl/{origin.env_id}", render_mode="rgb_array", **origin.env_kwargs)
    rate, frames, memory = env.metadata["render_fps"], [], None
    obs, _ = env.reset(seed=seed)
    for step in range(round((start + seconds) * rate)):
        action, memory = policy.step(obs, memory)
        obs, _, terminated, truncated, _ = env.step(action)
        if step >= start * rate:
            frames.append(env.render())
        if terminated or truncated:
            break
    if not frames:
        raise UsageError("Nothing was filmed. Lower --start, or raise --seconds.")
    return frames


def as_gif(frames: list[np.ndarray]) -> bytes:
    """One palette and no dithering, so that a frame need only hold the pixels that changed."""
    # The art is in flat colours. Leaving out the blends at their edges keeps the file small.
    pixels = np.vstack(frames[::2]).astype(np.int32) @ [1 << 16, 1 << 8, 1]
    corner = pixels[1:, 1:]
    flat = corner[(corner == pixels[:-1, 1:]) & (corner == pixels[1:, :-1])]
    colours, counts = np.unique(flat, return_counts=True)
    palette = Image.new("P", (1, 1))
    palette.putpalette(b"".join(int(x).to_bytes(3) for x in colours[np.argsort(-counts)[:COLOURS]]))
    first, *rest = (
        Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE)
        for frame in frames
    )
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=FRAME_MILLISECONDS, loop=0)
    return file.getvalue()


def arguments() -> argparse.Namespace:
    parser = Parser(description=__doc__)
    parser.add_argument("source", metavar="RUN_OR_POLICY", help="a run directory or a policy file")
    parser.add_argument("--output", default="platformer.gif", help="(default: %(default)s)")
    parser.add_argument("--seed", default=0, help="chooses the episode")
    parser.add_argument("--start", default=0, help="seconds of the episode to skip")
    parser.add_argument("--seconds", default=6, help="the film's length (default: %(default)s)")
    args = parser.parse_args()
    if not args.output.lower().endswith(".gif"):
        raise UsageError(
            f"--output must end in .gif, not {args.output!r}. `vibe-rl eval --video` makes an MP4."
        )
    for name, kind, most in ("seed", int, 2**32), ("start", float, 1e4), ("seconds", float, 60):
        setattr(args, name, value := convert(getattr(args, name), kind, f"--{name}"))
        if not 0 <= value <= most:
            raise UsageError(f"--{name} must be from 0 to {most:,.0f}, not {value}.")
    return args


def main() -> int:
    try:
        args = arguments()
        data = as_gif(film(args.source, args.seed, args.start, args.seconds))
        write_atomically(args.output, data)
    except (UsageError, StorageError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    print(f"{args.output}: {len(data) / 1000:.0f} kB")
    return 0


if __name__ == "__main__":
    sys.exit(main())
