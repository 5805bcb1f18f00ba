"""Build SJTU-PD: python dataset_scripts/sjtu_pd.py SOURCE OUTPUT [--download] [options]"""

import sys

from apgrpo_hf.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "sjtu-pd", *sys.argv[1:]]))
