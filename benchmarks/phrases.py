"""What does a phrase list gain on its own words, and what does one cost that is never said?

    python benchmarks/phrases.py SJTU TORGO LIBRISPEECH WORK [--only KEY...] [--validation]

The list that is said is made from the references by a rule, whatever the models get wrong: each word that
Whisper's tokenizer has no single token for, which takes names and rare words, and each prompt of one word.
The other has 100 first names and 100 such words from LibriSpeech. `--validation` tries other bonuses, on
validation and training clips.
"""

import itertools
from functools import cache
from unittest.mock import patch

from adapting import PARAKEET, SMALL, sjtu_clips, torgo_clips
from rapidfuzz.distance import Levenshtein
from runs import BFLOAT16, arguments, prepared
from transformers import AutoTokenizer

from apgrpo_hf import Recogniser
from apgrpo_hf.corpora.splits import shuffled
from apgrpo_hf.files.writing import write_json
from apgrpo_hf.inference.biasing import Biasing
from apgrpo_hf.metrics import count_word_errors, normalise

NAMES = """
Aaron Abdul Ada Aisha Alan Alfie Amir Amy Ann Arjun Barbara Bea Ben Beth Bill Bo Brian Carl Carmen Chen
Chloe Colin Dan Daphne Dean Diego Dora Ed Elena Eli Erin Eve Farid Fay Fiona Frank Gail Gareth Glen Gus
Hannah Hans Hazel Hugh Ian Ines Ivan Ivy Jade Jamal Jean Jill Joe Kate Keith Ken Kim Kofi Lars Lee Leila
Liam Lou Luke Mabel Max Mei Mia Nadia Ned Neil Nora Olga Omar Oscar Owen Pat Pedro Pete Priya Quentin Ravi
Ray Rita Ross Ruth Sam Sean Siobhan Sue Tariq Ted Tess Tom Uma Vera Wendy Yusuf Zack Zoe Bruno Greta Ingrid
Miles Otto Rupert
""".split()  # noqa: SIM905
SPEECH = {"sjtu": sjtu_clips, "torgo": torgo_clips}
RUNS = list(itertools.product(SPEECH, (PARAKEET, SMALL)))
TUNING_CLIPS = 150


def rare_words(texts):
    tokenizer = AutoTokenizer.from_pretrained(SMALL)
    words = {word for text in texts for word in normalise(text).split() if word.isalpha()}
    return {word for word in words if len(tokenizer.tokenize(f" {word}")) > 1}


def never_said(args):
    said = {
        word
        for clips in SPEECH.values()
        for _, row, _ in clips(args)
        for word in normalise(row["text"] or "").split()
    }
    others = prepared("librispeech", args.librispeech, args.work / "librispeech").split("test")["text"]
    names = [name for name in NAMES if name.lower() not in said][:100]
    return names + shuffled(rare_words(others) - said, 0)[: 200 - len(names)]


def figures(references, heard, listed):
    """As in the biased WER of the literature, an error is of the word that was said, or else inserted."""
    texts, on_listed = [each.text for each in heard], 0
    for reference, text in zip(references, texts, strict=True):
        said, written = normalise(reference).split(), normalise(text).split()
        for edit in Levenshtein.editops(said, written):
            on_listed += (written[edit.dest_pos] if edit.tag == "insert" else said[edit.src_pos]) in listed
    errors = count_word_errors(references, texts)
    return {
        "wer": round(errors.wer, 4),
        "capped_wer": round(errors.capped_wer, 4),
        "errors_on_listed": on_listed,
    }


def measure(speech, model, unsaid, args):
    rows = [
        (row, clip)
        for split, row, clip in SPEECH[speech](args)
        if (split == "test") != args.validation and row["text"]
    ]
    if args.validation:
        chosen = shuffled((row["id"] for row, _ in rows), 0)[:TUNING_CLIPS]
        rows = [(row, clip) for row, clip in rows if row["id"] in chosen]
    references, clips = [row["text"] for row, _ in rows], [clip for _, clip in rows]
    listed = rare_words(references) | {text for text in map(normalise, references) if " " not in text}
    recogniser = Recogniser(model)
    policy, result = recogniser._policy, {"clips": len(clips), "listed": len(listed), "bfloat16": BFLOAT16}
    # So that each clip is encoded once for all the lists.
    with policy.hearing_once():
        plain = recogniser.predict(clips)
        result["no list"] = figures(references, plain, listed)
        for name, phrases in (("said", sorted(listed)), ("never said", unsaid)):
            for label, biasing in variants(Biasing(policy, phrases), clips, args.validation):
                result[name + label] = figures(
                    references, list(map(biasing, clips, plain, strict=True)), listed
                )
    return result


def variants(biasing, clips, is_tuning):
    if not is_tuning:
        yield "", biasing
        return
    score, by_id = biasing._log_likelihoods, {id(clip): clip for clip in clips}
    scores = cache(lambda key, texts: score(by_id[key], list(texts)))
    biasing._log_likelihoods = lambda clip, texts: scores(id(clip), tuple(texts))
    biasing._proposals = cache_by_words(biasing._proposals)
    for nats, a_letter in itertools.product((-3, 0, 3, 6), (0.25, 0.75, 1.5)):
        with patch.multiple("apgrpo_hf.inference.biasing", BONUS_NATS=nats, BONUS_A_LETTER=a_letter):
            yield f", {nats} + {a_letter} a letter", biasing


def cache_by_words(propose):
    proposals = cache(lambda words: propose(list(words)))
    return lambda words: proposals(tuple(words))


def main():
    args, results = arguments(__doc__, "phrases", "sjtu", "torgo", "librispeech")
    unsaid = never_said(args)
    for speech, model in RUNS:
        key = f"{speech}/{model.split('/')[1]}"
        if key not in results and any(part in key for part in args.only):
            results[key] = measure(speech, model, unsaid, args)
            write_json(args.results, results)


if __name__ == "__main__":
    main()
