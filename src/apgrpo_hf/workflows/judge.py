"""Trains a meaning judge from a table of labelled pairs, and says whether that helped."""

from pathlib import Path

from transformers import set_seed

from apgrpo_hf import checkpoints
from apgrpo_hf.corpora.splits import shuffled
from apgrpo_hf.errors import InputError
from apgrpo_hf.metrics import normalise
from apgrpo_hf.metrics.labelled_pairs import LabelledPair, auc, read_labelled_pairs, wer_scores
from apgrpo_hf.metrics.meaning import Judge
from apgrpo_hf.outputs import require_unused, write_json
from apgrpo_hf.training.judge import JudgeConfig, JudgeTrainer
from apgrpo_hf.workflows import hardware
from apgrpo_hf.workflows.methods import JudgeRunArguments

JUDGE_SUMMARY = "judge.json"


def train_judge(run: JudgeRunArguments, args: JudgeConfig) -> None:
    output = Path(args.output_dir)
    require_unused(output, "empty it")
    training, held_out = _divided(run, args.seed)
    checkpoints.config_path(run.model_name_or_path)
    if run.dry_run:
        print(f"{len(training)} pairs to train on, and {len(held_out)} to measure on. Nothing was written.")
        return
    hardware.set_training_threads(run.cpu_threads)
    set_seed(args.seed)
    judge = Judge(run.model_name_or_path, run.language, args.device)
    said, written, _ = zip(*held_out, strict=True)
    before = auc(held_out, judge(said, written))
    JudgeTrainer(judge, args, [pair[:2] for pair in training], [pair.kept for pair in training]).train()
    judge.model.requires_grad_(False).eval()
    after, by_wer = auc(held_out, judge(said, written)), auc(held_out, wer_scores(held_out, run.language))
    judge.model.save_pretrained(output)
    judge.tokenizer.save_pretrained(output)
    summary = {"training_pairs": len(training), "held_out_pairs": len(held_out)}
    write_json(output / JUDGE_SUMMARY, summary | {"auc": after, "starting_auc": before, "wer_auc": by_wer})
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
