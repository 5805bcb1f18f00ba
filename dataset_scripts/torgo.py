"""Build TORGO: python dataset_scripts/torgo.py SOURCE OUTPUT [options]"""

import sys

from apgrpo_hf.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "torgo", *sys.argv[1:]]))
