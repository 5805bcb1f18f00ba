"""`python -m apgrpo_hf` is `apgrpo`, in the form that `accelerate launch -m` takes."""

import sys

from apgrpo_hf.cli import main

if __name__ == "__main__":
    sys.exit(main())
