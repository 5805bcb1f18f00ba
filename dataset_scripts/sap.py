"""Build SAP: python dataset_scripts/sap.py SOURCE OUTPUT [options]"""

import sys

from apgrpo_hf.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "sap", *sys.argv[1:]]))
