"""`apgrpo folds`."""

import logging
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from urllib.parse import quote

from apgrpo_hf.dataset.manifest import MANIFEST
from apgrpo_hf.errors import InputError
from apgrpo_hf.evaluation.measuring import EvaluateOptions
from apgrpo_hf.evaluation.report import METRICS
from apgrpo_hf.files.outputs import Contents, OutputFolder
from apgrpo_hf.files.writing import as_json
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.models.run import SUMMARY
from apgrpo_hf.planning.recipe import load_recipe, read_recipe
from apgrpo_hf.preparation.building import PrepareOptions, folds_of
from apgrpo_hf.workflows.evaluate import evaluate
from apgrpo_hf.workflows.pool import pool
from apgrpo_hf.workflows.prepare import write_dataset
from apgrpo_hf.workflows.train import train

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Experiment:
    """What is finished is not made again, so a folder holds one experiment, and refuses another."""

    corpus: str
    source: Path
    output: Path
    preparation: PrepareOptions
    stages: Sequence[Sequence[str]]
    """Each stage's recipes. The first stage's name the model."""
    accelerate_config: Path | None = None

    def run(self) -> list[str]:
        recipes = [[read_recipe(name) for name in stage] for stage in self.stages]
        first = load_recipe(self.stages[0], {"dataset_name": "unmade", "output_dir": str(self.output)})
        model = first.run.model_name_or_path
        Checkpoint(model).require()
        folds = folds_of(self.corpus, self.source, self.preparation)
        options = {key: str(value) for key, value in asdict(self.preparation).items() if key != "download"}
        wanted, folder = (
            as_json([self.corpus, str(self.source.resolve()), options, recipes]),
            OutputFolder(self.output, Contents("folds")),
        )
        with folder.claimed(
            may_be_used=folder.job == wanted, remedy="name another OUTPUT for another experiment"
        ):
            folder.note_job(wanted)
            results = [self._fold(name, model) for name in folds]
            return pool(results, self.output / "pooled", overwrite=True)

    def _fold(self, fold: str, model: str) -> Path:
        logger.info("Fold %s.", fold)
        name = f"fold-{quote(fold, safe='')}"
        # Side by side, the datasets share their evidence.
        dataset, result = self.output / "datasets" / name, self.output / "evaluations" / name
        if not (dataset / MANIFEST).exists():
            write_dataset(self.corpus, self.source, dataset, replace(self.preparation, fold=fold))
        trained = model
        for number, stage in enumerate(self.stages, start=1):
            run = self.output / "runs" / name / f"stage-{number}"
            if not (run / SUMMARY).exists():
                keys = {"dataset_name": str(dataset), "output_dir": str(run)}
                self._train(stage, keys | ({"model_name_or_path": trained} if number > 1 else {}))
            trained = str(run)
        if not (result / METRICS).exists():
            evaluate(trained, dataset, result, EvaluateOptions(baseline=model), overwrite=True)
        return result

    def _train(self, recipes: Sequence[str], keys: dict[str, str]) -> None:
        if self.accelerate_config is None:
            train(load_recipe(recipes, keys), print_logs=False)
            return
        launch = [
            sys.executable,
            "-m",
            "accelerate.commands.launch",
            f"--config_file={self.accelerate_config}",
        ]
        overrides = [f"--{key}={value}" for key, value in keys.items()]
        if subprocess.run([*launch, "-m", "apgrpo_hf.train", "--config", *recipes, *overrides]).returncode:
            raise InputError(f"Training in {keys['output_dir']} failed. Run this again to go on from there.")
