"""Build a dataset from your own recordings: python dataset_scripts/folder.py FOLDER OUTPUT [options]"""

import sys

from apgrpo_hf.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "folder", *sys.argv[1:]]))
