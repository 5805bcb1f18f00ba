"""Each command hands its arguments to a workflow, and prints what comes back."""

import json
from argparse import Namespace
from dataclasses import asdict, replace
from typing import Any

from apgrpo_hf.errors import InputError


def adapt(args: Namespace) -> None:
    from apgrpo_hf.workflows import adapt as workflow

    result = workflow.adapt(
        args.folder,
        args.output,
        model=args.model,
        anchor_model=args.anchor_model,
        ctc_model=args.ctc_model,
        language=args.language or "en",
        seed=args.seed,
        recipe=args.recipe,
        embed_audio=args.embed_audio,
        overwrite=args.overwrite,
        **({"max_steps": args.max_steps} if args.max_steps else {}),
    )
    print(*result.findings, sep="\n")


def review(args: Namespace) -> None:
    from apgrpo_hf.workflows.review import review as serve

    def announce(address: str) -> None:
        print(f"Open {address} in a browser on this machine. Ctrl+C stops it.", flush=True)

    serve(args.folder, args.model, args.language, args.port, announce)


def demo(args: Namespace) -> None:
    from apgrpo_hf.workflows.demo import run_demo

    print(*run_demo(args.output, overwrite=args.overwrite), sep="\n")


def prepare(args: Namespace) -> None:
    from apgrpo_hf.workflows.prepare import write_dataset

    options = replace(_preparation(args), fold=args.fold)
    manifest = write_dataset(args.corpus, args.source, args.output, options, overwrite=args.overwrite)
    print(f"Wrote {args.output}: {', '.join(f'{count} {name}' for name, count in manifest.clips.items())}.")
    for label, count in manifest.problems.items():
        print(f"{count} {label}: see {args.output / 'problems.jsonl'}")


def folds(args: Namespace) -> None:
    from apgrpo_hf.workflows.folds import Experiment

    experiment = Experiment(
        args.corpus, args.source, args.output, _preparation(args), args.stage, args.accelerate_config
    )
    print(*experiment.run(), sep="\n")


def _preparation(args: Namespace) -> Any:
    from apgrpo_hf.preparation.building import PrepareOptions, as_names

    return PrepareOptions(
        protocol=args.protocol,
        seed=args.seed,
        language=args.language,
        reader={
            name: vars(args)[name]
            for name in (
                "microphones",
                "audio_version",
                "transcripts",
                "subsets",
                "audio_column",
                "text_column",
                "config",
            )
            if vars(args)[name]
        },
        pseudo_sentences=args.pseudo_sentences,
        aligner=args.aligner,
        reuse=args.reuse,
        evidence=not args.no_evidence,
        anchor_models=as_names(args.anchor_model),
        ctc_model=args.ctc_model,
        batch_size=args.batch_size,
        download=args.download,
    )


def evaluate(args: Namespace) -> None:
    from apgrpo_hf.evaluation.measuring import EvaluateOptions
    from apgrpo_hf.metrics.meaning import DEFAULT_JUDGE
    from apgrpo_hf.metrics.ras import ALPHA
    from apgrpo_hf.workflows import evaluate as workflow

    options = EvaluateOptions(
        split=args.split,
        baseline=args.baseline,
        typical=args.typical,
        judge=DEFAULT_JUDGE if args.judge is True else args.judge,
        snr=args.snr,
        beams=args.beams,
        rerank=args.rerank,
        ctc_model=args.ctc_model,
        abstain=args.abstain,
        normaliser=args.normaliser,
        phrases=args.phrases,
        alpha=ALPHA if args.alpha is None else args.alpha,
    )
    findings = workflow.evaluate(
        args.model,
        args.dataset,
        args.output,
        options,
        language=args.language,
        embed_audio=args.embed_audio,
        overwrite=args.overwrite,
    )
    print(*findings, sep="\n")


def pool(args: Namespace) -> None:
    from apgrpo_hf.workflows import pool as workflow

    print(*workflow.pool(args.evaluations, args.output, overwrite=args.overwrite), sep="\n")


def compare(args: Namespace) -> None:
    from apgrpo_hf.evaluation.collecting import as_csv, as_markdown, comparison_table

    print((as_csv if args.format == "csv" else as_markdown)(comparison_table(args.evaluations)))


def transcribe(args: Namespace) -> None:
    from apgrpo_hf.inference.recogniser import Recogniser
    from apgrpo_hf.models.memory import reuse_freed_memory
    from apgrpo_hf.workflows.transcribe import transcribe_files

    reuse_freed_memory()
    recogniser = Recogniser(
        args.model,
        args.language,
        abstain=args.abstain,
        beams=args.beams,
        rerank=args.rerank,
        ctc_model=args.ctc_model,
        phrases=args.phrases,
    )
    for text in transcribe_files(
        recogniser, args.audio, args.format, args.output_dir, overwrite=args.overwrite
    ):
        print(text, flush=True)


def push(args: Namespace) -> None:
    from apgrpo_hf.hub.pushing import Destination
    from apgrpo_hf.workflows import push as workflow

    destination = Destination(args.repo_id, args.public)
    lines = workflow.push(
        args.source, destination, base_model=args.base_model, evaluation=args.evaluation, dry_run=args.dry_run
    )
    print(*lines, sep="\n")


def export(args: Namespace) -> None:
    from apgrpo_hf.workflows import export as workflow

    print(*workflow.export(args.model, args.output, args.format, int8=args.int8), sep="\n")


def recipes(args: Namespace) -> None:
    from apgrpo_hf.files.shipped import copy_recipes

    copy_recipes(args.output)
    print(f"Wrote {args.output}.")


def score(args: Namespace) -> None:
    from apgrpo_hf.workflows.score import score_candidates

    for row in score_candidates(args.dataset, args.candidates, args.reward):
        print(json.dumps(row, ensure_ascii=False))


def fit_alpha(args: Namespace) -> None:
    from apgrpo_hf.metrics import preferences

    choices = preferences.read_preferences(args.table, args.language)
    try:
        print(json.dumps(asdict(preferences.fit_alpha(choices, args.language))))
    except InputError as error:
        raise InputError(f"{args.table}: {error}") from error


def fit_codebook(args: Namespace) -> None:
    from apgrpo_hf.workflows import fit_codebook as workflow

    fitted = workflow.fit_codebook(args.dataset, args.output, args.encoder, args.layer, args.size, args.clips)
    print(f"Wrote {args.output}: {args.size} tokens from layer {fitted.layer} of {args.encoder}.")


def tokenize(args: Namespace) -> None:
    from apgrpo_hf.workflows import tokenize as workflow

    workflow.tokenize(args.codebook, args.dataset)
    print(f"{args.dataset} now has the column audio_tokens.")


def install_whisperx(args: Namespace) -> None:
    from apgrpo_hf.evidence.whisperx import install

    print(f"WhisperX is ready in {install(args.python)}.")
