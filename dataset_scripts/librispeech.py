"""Build LibriSpeech: python dataset_scripts/librispeech.py SOURCE OUTPUT [options]"""

import sys

from apgrpo_hf.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "librispeech", *sys.argv[1:]]))
