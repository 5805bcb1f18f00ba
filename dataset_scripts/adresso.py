"""Build ADReSSo: python dataset_scripts/adresso.py SOURCE OUTPUT [options]"""

import sys

from apgrpo_hf.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "adresso", *sys.argv[1:]]))
