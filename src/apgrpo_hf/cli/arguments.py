"""The command line's grammar."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from apgrpo_hf.cli import commands

_MODEL = "a run's folder, a model's folder or a Hub id"
_DEFAULT = "(default: %(default)s)"


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _number(low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= float(text) <= high:
            raise ArgumentTypeError(f"{text} is not between {low:g} and {high:g}")
        return float(text)

    return number


def _abstention(text: str) -> str | float:
    return text if text in ("tuned", "reference") else _number(0, 1.02)(text)


def _add_evidence_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--anchor-model",
        metavar="M",
        action="append",
        help="the model that finds the clear words; give it again for another that must agree",
    )
    parser.add_argument(
        "--ctc-model", metavar="M", help="the CTC model that hears letters, sub-words or phonemes"
    )
    parser.add_argument(
        "--language", type=str.lower, default="", help="a code such as en or de (default: en; zh for talcs)"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the splits and of training (default: 0)")


def _add_phrases(parser: ArgumentParser, default: str) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument(
        "--phrases", metavar="FILE", type=Path, help=f"names and phrases to favour (default: {default})"
    )
    either.add_argument("--no-phrases", dest="phrases", action="store_const", const=(), help="favour none")


def _add_decoding(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--beams", metavar="N", type=_count, default=1, help="of beam search (default: 1, greedy)"
    )
    parser.add_argument(
        "--rerank", action="store_true", help="let the reward choose among several transcripts"
    )
    parser.add_argument("--ctc-model", metavar="M", help="the CTC model that --rerank listens with")


def _add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result in OUTPUT")


def _add_embed_audio(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--embed-audio", action="store_true", help="put the shown clips' audio into the report"
    )


def _add_corpus_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "corpus",
        metavar="CORPUS",
        help="folder, dataset, nemo, kaldi or lhotse; or sjtu-pd, torgo, uaspeech, adresso, chat, sap, "
        "librispeech or talcs",
    )
    parser.add_argument("source", metavar="SOURCE", type=Path)
    parser.add_argument("output", metavar="OUTPUT", type=Path)
    parser.add_argument("--protocol", metavar="P", help="how to split; each corpus has its own default")
    parser.add_argument(
        "--microphones",
        metavar="M,M",
        type=lambda text: text.split(","),
        help="torgo: head, array or all (default); uaspeech: M2 to M8 (default: M5) or all",
    )
    parser.add_argument(
        "--subsets",
        metavar="S,S",
        type=lambda text: text.split(","),
        help="librispeech: (default: all found)",
    )
    parser.add_argument("--audio-column", metavar="C", help="dataset: (default: the one that there is)")
    parser.add_argument("--text-column", metavar="C", help="dataset: its name, or `none`")
    parser.add_argument("--config", metavar="NAME", help="dataset: which of its configurations")
    parser.add_argument("--audio-version", metavar="V", help="uaspeech: noisereduce, original or normalized")
    parser.add_argument(
        "--transcripts",
        metavar="FOLDER",
        type=lambda text: Path(text).resolve(),
        help="adresso, chat: where they are, if not in SOURCE",
    )
    parser.add_argument(
        "--pseudo-sentences", action="store_true", help="also join recorded words into sentences"
    )
    parser.add_argument(
        "--no-evidence", action="store_true", help="no anchors or PPGs: enough for SFT and WER"
    )
    _add_evidence_options(parser)
    parser.add_argument("--aligner", choices=("ctc", "whisperx"), default="ctc", help="of the anchors")
    parser.add_argument(
        "--reuse",
        metavar="DATASET",
        type=Path,
        action="append",
        default=[],
        help="take evidence from it, as from the datasets beside OUTPUT",
    )
    parser.add_argument("--batch-size", metavar="N", type=_count, help="clips a batch (default: 8)")
    parser.add_argument("--download", action="store_true", help="fetch the corpus into SOURCE first")


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="apgrpo",
        description="Adapt a speech recogniser to disordered speech, even without transcripts.",
        epilog="To train from a recipe: accelerate launch -m apgrpo_hf.train --config RECIPE",
        suggest_on_error=True,
    )
    parser.add_argument("--version", action="version", version=version("apgrpo-hf"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        command: Callable[[Namespace], None], summary: str, *, runs_models: bool = False
    ) -> ArgumentParser:
        subparser = subparsers.add_parser(
            command.__name__.replace("_", "-"), help=summary, description=summary
        )
        subparser.set_defaults(command=command)
        if runs_models:
            subparser.add_argument(
                "--device", help="such as cpu, cuda:1 or mps (default: cuda if there, else cpu)"
            )
            subparser.add_argument(
                "--exact", action="store_true", help="transcribe in float32 with all padding, which is slower"
            )
        return subparser

    adapt = add(commands.adapt, "turn a folder of recordings into an adapter and a report", runs_models=True)
    adapt.add_argument("folder", metavar="FOLDER", type=Path)
    adapt.add_argument("output", metavar="OUTPUT", type=Path)
    adapt.add_argument(
        "--model",
        metavar="M",
        help=f"the model to adapt: {_MODEL} (default: the best download for the speaker)",
    )
    _add_evidence_options(adapt)
    adapt.add_argument("--recipe", metavar="R", help="in place of the one for learning without transcripts")
    adapt.add_argument("--max-steps", metavar="N", type=_count, help="steps in each stage of training")
    _add_embed_audio(adapt)
    _add_overwrite(adapt)

    review = add(
        commands.review, "correct transcripts, record and try a model, on a local page", runs_models=True
    )
    review.add_argument("folder", metavar="FOLDER", type=Path, help="the recordings, or a new folder")
    review.add_argument(
        "--model", metavar="M", help=f"writes the drafts: {_MODEL} (default: Parakeet, or else Whisper)"
    )
    review.add_argument("--language", type=str.lower, help="(default: the run's own, or else en)")
    review.add_argument("--port", metavar="N", type=int, default=0, help="(default: any free one)")

    demo = add(commands.demo, "make a synthetic slurred speaker, and adapt to it", runs_models=True)
    demo.add_argument("output", metavar="OUTPUT", type=Path)
    _add_overwrite(demo)

    prepare = add(commands.prepare, "turn a corpus into a dataset with splits and evidence", runs_models=True)
    _add_corpus_options(prepare)
    prepare.add_argument("--fold", metavar="F", help="the speaker, or the numbered fold, to hold out")
    _add_overwrite(prepare)

    folds = add(commands.folds, "prepare, train and evaluate on every fold, and pool them", runs_models=True)
    _add_corpus_options(folds)
    folds.add_argument(
        "--stage",
        metavar="RECIPE",
        nargs="+",
        action="append",
        required=True,
        help="the recipes of one stage of training; give it again for a stage that goes on from that one",
    )
    folds.add_argument("--accelerate-config", metavar="FILE", type=Path, help="launch each stage with this")

    evaluate = add(commands.evaluate, "transcribe a split, and write its WER and a report", runs_models=True)
    evaluate.add_argument("model", metavar="MODEL", help=_MODEL)
    evaluate.add_argument("dataset", metavar="DATASET", type=Path, help="prepared, or a folder of recordings")
    evaluate.add_argument("output", metavar="OUTPUT", type=Path)
    evaluate.add_argument("--split", default="test", help="(default: test)")
    evaluate.add_argument(
        "--language", type=str.lower, help="of a folder of recordings (default: the model's, or en)"
    )
    evaluate.add_argument(
        "--baseline", metavar="MODEL", help="a model, or a file of transcripts, to compare with"
    )
    evaluate.add_argument(
        "--typical", metavar="DATASET", type=Path, help="typical speech to score apart, to see forgetting"
    )
    evaluate.add_argument(
        "--judge",
        metavar="MODEL",
        nargs="?",
        const=True,
        help="also score meaning, by the default judge or this",
    )
    evaluate.add_argument("--snr", metavar="DB", type=_number(-99, 99), help="add seeded white noise")
    evaluate.add_argument(
        "--abstain",
        metavar="RULE",
        type=_abstention,
        help="make gaps below a probability, below one `tuned` on validation, or by the `reference`",
    )
    evaluate.add_argument(
        "--normaliser",
        choices=("spoken", "whisper"),
        default="spoken",
        help="how texts become words; published figures use whisper (default: spoken)",
    )
    evaluate.add_argument("--alpha", type=_number(0, 1), help="what RAS charges a word for a gap")
    _add_phrases(evaluate, "the phrases.txt of a folder of recordings, or else the run's")
    _add_decoding(evaluate)
    _add_embed_audio(evaluate)
    _add_overwrite(evaluate)

    pool = add(commands.pool, "pool the evaluations of several folds into one result, by speaker")
    pool.add_argument("evaluations", metavar="EVALUATION", type=Path, nargs="+")
    pool.add_argument("--output", metavar="OUTPUT", type=Path, required=True)
    _add_overwrite(pool)

    compare = add(commands.compare, "print several evaluations as one table")
    compare.add_argument("evaluations", metavar="EVALUATION", type=Path, nargs="+")
    compare.add_argument("--format", choices=("markdown", "csv"), default="markdown")

    transcribe = add(commands.transcribe, "print the text of recordings of any length", runs_models=True)
    transcribe.add_argument("model", metavar="MODEL", help=_MODEL)
    transcribe.add_argument("audio", metavar="AUDIO", type=Path, nargs="+")
    transcribe.add_argument("--language", type=str.lower, help="(default: the run's own, or else en)")
    transcribe.add_argument("--format", choices=("text", "json", "srt", "vtt"), default="text")
    transcribe.add_argument(
        "--output-dir", metavar="OUTPUT", type=Path, help="write a file for each recording"
    )
    transcribe.add_argument(
        "--abstain", metavar="P", type=_number(0, 1), help="show words below this probability as gaps"
    )
    _add_phrases(transcribe, "the run's phrases.txt")
    _add_decoding(transcribe)
    _add_overwrite(transcribe)

    push = add(commands.push, "send an adapter, a dataset or a metric to the Hub, in private")
    push.add_argument("source", metavar="RUN", help="a run's folder, a prepared dataset, or a metric's name")
    push.add_argument("repo_id", metavar="REPO_ID")
    push.add_argument(
        "--public", action="store_true", help="make a new repository public, or use one that is"
    )
    push.add_argument(
        "--evaluation", metavar="FOLDER", type=Path, help="its figures go on the card (default: RUN)"
    )
    push.add_argument("--base-model", metavar="ID", help="the Hub id of a base model that was a local folder")
    push.add_argument("--dry-run", action="store_true", help="list the files, and send nothing")

    export = add(
        commands.export, "merge an adapter into a plain checkpoint, or convert it for another runtime"
    )
    export.add_argument("model", metavar="MODEL", help=_MODEL)
    export.add_argument("output", metavar="OUTPUT", type=Path)
    export.add_argument(
        "--format",
        choices=("transformers", "ctranslate2", "ggml", "onnx"),
        default="transformers",
        help=f"ctranslate2 and ggml are for Whisper, and onnx for CTC models {_DEFAULT}",
    )
    export.add_argument("--int8", action="store_true", help="ctranslate2, onnx: store the weights in 8 bits")

    score = add(commands.score, "show why the reward prefers one transcript to another")
    score.add_argument("dataset", metavar="DATASET", type=Path)
    score.add_argument("candidates", metavar="CANDIDATES.jsonl", type=Path, help='lines of {"id", "text"}')
    score.add_argument("--reward", choices=("default", "published"), default="default")

    fit_alpha = add(commands.fit_alpha, "fit RAS's alpha to listeners' choices between transcripts")
    fit_alpha.add_argument("table", metavar="TABLE.csv", type=Path, help="columns: reference, a, b, choice")
    fit_alpha.add_argument("--language", type=str.lower, default="en", help="(default: en)")

    fit_codebook = add(
        commands.fit_codebook, "cluster a speech encoder's frames into audio tokens", runs_models=True
    )
    fit_codebook.add_argument("dataset", metavar="DATASET", type=Path)
    fit_codebook.add_argument("output", metavar="OUTPUT", type=Path)
    fit_codebook.add_argument("--encoder", metavar="M", default="facebook/w2v-bert-2.0", help=_DEFAULT)
    fit_codebook.add_argument("--layer", metavar="N", type=_count, help="from 1 (default: the middle one)")
    fit_codebook.add_argument("--size", metavar="N", type=_count, default=1024, help=f"tokens {_DEFAULT}")
    fit_codebook.add_argument(
        "--clips",
        metavar="N",
        type=_count,
        default=20_000,
        help=f"the most training clips to hear {_DEFAULT}",
    )

    tokenize = add(
        commands.tokenize,
        "store each clip's audio tokens in a dataset, to spare training that work",
        runs_models=True,
    )
    tokenize.add_argument("codebook", metavar="CODEBOOK", help="its folder, or a model that carries it")
    tokenize.add_argument("dataset", metavar="DATASET", type=Path)

    recipes = add(commands.recipes, "copy the recipes and launch configs into a folder")
    recipes.add_argument("output", metavar="OUTPUT", type=Path)

    whisperx = add(commands.install_whisperx, "make the environment that --aligner whisperx runs in")
    whisperx.add_argument("--python", help="a Python from 3.10 to 3.13 (default: the newest on the path)")
    return parser
