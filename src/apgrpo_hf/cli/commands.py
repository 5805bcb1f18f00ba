"""Each command hands its arguments to a workflow, and prints what comes back."""

import json
from argparse import Namespace

from apgrpo_hf.errors import InputError


def adapt(args: Namespace) -> None:
    from apgrpo_hf.workflows import adapt as workflow

    options = workflow.AdaptOptions(
        model=args.model,
        anchor_model=args.anchor_model,
        ctc_model=args.ctc_model,
        language=args.language,
        seed=args.seed,
        recipe_overrides={"max_steps": args.max_steps} if args.max_steps else {},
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
            for name in ("microphones", "audio_version", "transcripts")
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
    from apgrpo_hf.workflows import evaluate as workflow

    findings = workflow.evaluate(
        args.model,
        args.dataset,
        args.output,
        split=args.split,
        baseline=args.baseline,
        overwrite=args.overwrite,
    )
    print(*findings, sep="\n")


def transcribe(args: Namespace) -> None:
    from apgrpo_hf.workflows.transcribe import transcribe_files

    failures = []
    for path, result in transcribe_files(args.model, args.audio, args.language):
        if isinstance(result, InputError):
            failures.append(str(result))
        else:
            print(f"{path}\t{result}" if len(args.audio) > 1 else result, flush=True)
    if failures:
        raise InputError("\n  ".join([f"{len(failures)} of {len(args.audio)} not transcribed:", *failures]))


def score(args: Namespace) -> None:
    from apgrpo_hf.workflows.score import score_candidates

    for row in score_candidates(args.dataset, args.candidates, args.reward):
        print(json.dumps(row, ensure_ascii=False))


def install_whisperx(args: Namespace) -> None:
    from apgrpo_hf.evidence.whisperx import install

    print(f"WhisperX is ready in {install()}.")
