"""Build a CHAT corpus: python dataset_scripts/chat.py SOURCE OUTPUT [options]"""

import sys

from apgrpo_hf.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "chat", *sys.argv[1:]]))
