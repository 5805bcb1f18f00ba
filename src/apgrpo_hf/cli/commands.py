"""Each command hands its arguments to a workflow, and prints what comes back."""

import json
from argparse import Namespace
from dataclasses import asdict

from apgrpo_hf.errors import InputError


def adapt(args: Namespace) -> None:
    from apgrpo_hf.workflows import adapt as workflow

    options = workflow.AdaptOptions(
        model=args.model,
        anchor_model=args.anchor_model,
        ctc_model=args.ctc_model,
        language=args.language or "en",
        seed=args.seed,
        recipe_overrides={"max_steps": args.max_steps} if args.max_steps else {},
        embed_audio=args.embed_audio,
        overwrite=args.overwrite,
    )
    print(*workflow.adapt(args.folder, args.output, options), sep="\n")


def demo(args: Namespace) -> None:
    from apgrpo_hf.workflows.demo import run_demo

    print(*run_demo(args.output, overwrite=args.overwrite), sep="\n")


def prepare(args: Namespace) -> None:
    from apgrpo_hf.workflows import prepare as workflow

    options = workflow.PrepareOptions(
        protocol=args.protocol,
        fold=args.fold,
        seed=args.seed,
        language=args.language,
        reader={
            name: vars(args)[name]
            for name in ("microphones", "audio_version", "transcripts", "subsets")
            if vars(args)[name]
        },
        pseudo_sentences=args.pseudo_sentences,
        aligner=args.aligner,
        reuse=args.reuse,
        evidence=not args.no_evidence,
        anchor_model=args.anchor_model,
        ctc_model=args.ctc_model,
        batch_size=args.batch_size,
        download=args.download,
        overwrite=args.overwrite,
    )
    manifest = workflow.prepare(args.corpus, args.source, args.output, options)
    print(f"Wrote {args.output}: {', '.join(f'{count} {name}' for name, count in manifest.clips.items())}.")
    for label, count in manifest.problems.items():
        print(f"{count} {label}: see {args.output / 'problems.jsonl'}")


def evaluate(args: Namespace) -> None:
    from apgrpo_hf.metrics.meaning import DEFAULT_JUDGE
    from apgrpo_hf.workflows import evaluate as workflow

    findings = workflow.evaluate(
        args.model,
        args.dataset,
        args.output,
        split=args.split,
        baseline=args.baseline,
        typical=args.typical,
        judge=DEFAULT_JUDGE if args.judge is True else args.judge,
        snr=args.snr,
        rerank=args.rerank,
        ctc_model=args.ctc_model,
        abstain=args.abstain,
        alpha=workflow.ALPHA if args.alpha is None else args.alpha,
        embed_audio=args.embed_audio,
        overwrite=args.overwrite,
    )
    print(*findings, sep="\n")


def pool(args: Namespace) -> None:
    from apgrpo_hf.workflows import evaluate as workflow

    print(*workflow.pool(args.evaluations, args.output, overwrite=args.overwrite), sep="\n")


def compare(args: Namespace) -> None:
    from apgrpo_hf.evaluation.collecting import as_csv, as_markdown, comparison_table

    print((as_csv if args.format == "csv" else as_markdown)(comparison_table(args.evaluations)))


def transcribe(args: Namespace) -> None:
    from apgrpo_hf.workflows.transcribe import transcribe_files

    for text in transcribe_files(
        args.model,
        args.audio,
        args.language,
        args.format,
        args.output_dir,
        abstain_below=args.abstain,
        rerank=args.rerank,
        ctc_model=args.ctc_model,
        overwrite=args.overwrite,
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

    workflow.export(args.model, args.output)
    print(f"Wrote {args.output}.")


def recipes(args: Namespace) -> None:
    from apgrpo_hf.resources import copy_recipes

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
    from apgrpo_hf.workflows import audio_tokens

    fitted = audio_tokens.fit_codebook(
        args.dataset, args.output, args.encoder, args.layer, args.size, args.clips
    )
    print(f"Wrote {args.output}: {args.size} tokens from layer {fitted.layer} of {args.encoder}.")


def tokenize(args: Namespace) -> None:
    from apgrpo_hf.workflows import audio_tokens

    audio_tokens.tokenize(args.codebook, args.dataset)
    print(f"{args.dataset} now has the column audio_tokens.")


def install_whisperx(args: Namespace) -> None:
    from apgrpo_hf.evidence.whisperx import install

    print(f"WhisperX is ready in {install()}.")
