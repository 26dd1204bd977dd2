"""The same as `vibe-rl plot`."""

import sys

import vibe_rl.cli

if __name__ == "__main__":
    sys.exit(vibe_rl.cli.main(["plot", *sys.argv[1:]]))
