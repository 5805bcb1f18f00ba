"""Build UASpeech: python dataset_scripts/uaspeech.py SOURCE OUTPUT [options]"""

import sys

from apgrpo_hf.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "uaspeech", *sys.argv[1:]]))
