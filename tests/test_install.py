"""The package as users get it. Dependencies come from the running environment."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tiny

CHECKOUT = Path(__file__).parents[1]


@pytest.mark.network
def test_a_built_wheel_runs_adapt_outside_the_checkout(whisper, models, tmp_path):
    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE
        ).stdout

    python("-m", "build", "--outdir", "dist", CHECKOUT)
    python("-m", "pip", "install", "--no-deps", "--target", "site", *tmp_path.glob("dist/*.whl"))
    recipes = python("-c", "from apgrpo_hf.files.shipped import *; print(shipped_folder('recipes'))")
    assert Path(recipes.decode().strip()).is_relative_to(tmp_path)
    script = "import evaluate, apgrpo_hf as a; [evaluate.load(a.metrics.path(n)) for n in a.metrics.NAMES]"
    python("-c", f"import os; os.environ['HF_HUB_OFFLINE'] = '1'; {script}")

    tiny.make_folder(tmp_path / "in", 14)
    python("site/bin/apgrpo", "adapt", "in", "out", "--model", whisper, *models, "--max-steps", "1")
    assert json.loads((tmp_path / "out/metrics.json").read_text())["clips"] == 2
    assert (tmp_path / "out/report.html").exists() and (tmp_path / "out/README.md").exists()
