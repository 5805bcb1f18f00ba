"""Build TALCS: python dataset_scripts/talcs.py SOURCE OUTPUT [options]"""

import sys

from apgrpo_hf.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "talcs", *sys.argv[1:]]))
