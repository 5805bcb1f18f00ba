"""Trains a meaning judge from a table of labelled pairs, and says whether that helped."""

from pathlib import Path

from transformers import set_seed

from apgrpo_hf.corpora.splits import shuffled
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.outputs import Contents, OutputFolder
from apgrpo_hf.files.writing import write_json
from apgrpo_hf.hardware.devices import set_training_threads
from apgrpo_hf.metrics import normalise
from apgrpo_hf.metrics.labelled_pairs import LabelledPair, auc, read_labelled_pairs, wer_scores
from apgrpo_hf.metrics.meaning import Judge
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.planning.arguments import JudgeRunArguments, Recipe
from apgrpo_hf.training.judge import JudgeConfig, JudgeTrainer

JUDGE_SUMMARY = "judge.json"


class JudgePlan:
    def __init__(self, recipe: Recipe[JudgeRunArguments, JudgeConfig]) -> None:
        self._run, self._args = recipe.run, recipe.training
        self._output = OutputFolder(Path(self._args.output_dir), Contents("judge"))
        self._output.require_unused("empty it")
        self._training, self._held_out = _divided(self._run, self._args.seed)
        Checkpoint(self._run.model_name_or_path).require()

    def describe(self) -> list[str]:
        training, held_out = len(self._training), len(self._held_out)
        return [f"{training} pairs to train on, and {held_out} to measure on. Nothing was written."]

    def run(self, *, print_logs: bool = True) -> None:
        run, training, held_out = self._run, self._training, self._held_out
        set_training_threads(run.cpu_threads)
        set_seed(self._args.seed)
        with self._output.claimed(may_be_used=False, remedy="empty it") as output:
            judge = Judge(run.model_name_or_path, run.language, self._args.device)
            said, written, _ = zip(*held_out, strict=True)
            before = auc(held_out, judge(said, written))
            JudgeTrainer(
                judge, self._args, [pair[:2] for pair in training], [pair.kept for pair in training]
            ).train()
            judge.model.requires_grad_(False).eval()
            after = auc(held_out, judge(said, written))
            by_wer = auc(held_out, wer_scores(held_out, run.language))
            with output.drafts() as drafts:
                judge.model.save_pretrained(drafts)
                judge.tokenizer.save_pretrained(drafts)
            counts = {"training_pairs": len(training), "held_out_pairs": len(held_out)}
            write_json(
                output.file(JUDGE_SUMMARY), counts | {"auc": after, "starting_auc": before, "wer_auc": by_wer}
            )
        print(f"AUC on {len(held_out)} held-out pairs went from {before:.3f} to {after:.3f}.")
        print(f"WER's own AUC is {by_wer:.3f}.")
        if after <= before:
            print("Training did not help: keep using the starting model.")


def _divided(run: JudgeRunArguments, seed: int) -> tuple[list[LabelledPair], list[LabelledPair]]:
    """By reference, or the judge would be measured on sentences that it had learnt."""
    pairs = read_labelled_pairs(Path(run.dataset_name))
    sentences = [normalise(pair.reference, run.language) for pair in pairs]
    order = shuffled(sentences, seed)
    chosen = set(order[: round(run.held_out_share * len(order))])
    training, held_out = (
        [pair for pair, sentence in zip(pairs, sentences, strict=True) if (sentence in chosen) == side]
        for side in (False, True)
    )
    if any(len({pair.kept for pair in part}) < 2 for part in (training, held_out)):
        raise InputError(
            f"{run.dataset_name} has too few pairs: the {len(training)} to train on and the {len(held_out)} "
            "held out must each have both labels."
        )
    return training, held_out
