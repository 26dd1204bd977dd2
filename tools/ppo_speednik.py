"""PPO with CleanRL's flags, printed lines and TensorBoard tags. See docs/cleanrl.md."""

import sys

from vibe_rl.cleanrl import main

if __name__ == "__main__":
    sys.exit(main())
