"""Do 20 transcripts teach more if the clips are chosen by a model's doubt than if they are random?

    python benchmarks/typing_order.py SJTU TORGO LIBRISPEECH WORK

Parakeet learns 20 of TORGO's training clips by `parakeet/few-transcripts`. `doubt` is the order of
`apgrpo review`.
"""

import shutil
from itertools import product

from adapting import PARAKEET, errors, held_out
from runs import arguments, prepared, trained

from apgrpo_hf import Recogniser
from apgrpo_hf.corpora.splits import shuffled
from apgrpo_hf.files.reading import read_json
from apgrpo_hf.files.writing import write_json, write_json_lines
from apgrpo_hf.review.order import doubt, next_clip

TYPED, SEEDS = 20, (0, 1, 2)


def doubts(folder, names, kept):
    if not kept.exists():
        heard = Recogniser(PARAKEET).segments_of_each(folder / name for name in names)
        sums = (doubt(word for segment in own for word in segment.words) for own in heard)
        write_json(kept, dict(zip(names, sums, strict=True)))
    return read_json(kept)


def chosen(order, known, seed):
    typed = []
    while len(typed) < TYPED:
        typed.append(next_clip(shuffled(known, seed), typed, known if order == "doubt" else {}))
    return typed


def main():
    args, results = arguments(__doc__, "typing_order", "sjtu", "torgo", "librispeech", can_validate=False)
    parts, root, work = held_out("torgo", args).splits, args.work / "torgo-speech", args.work / "typing"
    texts = read_json(root / "transcripts.json")
    known = doubts(root / "training", list(texts), work / "doubts.json")
    for key, order, seed in [
        ("untrained", None, 0),
        *((f"{o}, seed {s}", o, s) for s, o in product(SEEDS, ("random", "doubt"))),
    ]:
        if key in results:
            continue
        model, result = PARAKEET, {}
        if order:
            typed = chosen(order, known, seed)
            # Training validates, though here that chooses nothing.
            splits = dict.fromkeys([name for name in texts if name not in typed][:2], "validation")
            splits |= dict.fromkeys(typed, "train")
            rows = [
                {"file_name": name, "text": texts[name], "split": split} for name, split in splits.items()
            ]
            write_json_lines(work / key / "clips/metadata.jsonl", rows)
            for name in splits:
                shutil.copy(root / "training" / name, work / key / "clips")
            dataset, model = (
                prepared("folder", work / key / "clips", work / key / "dataset"),
                work / key / "run",
            )
            trained("parakeet/few-transcripts", PARAKEET, dataset, model, seed=seed, eval_strategy="no")
            result["words_typed"] = sum(len(texts[name].split()) for name in typed)
        for split, clips in parts.items():
            result[split] = round(errors(model, clips, work / key / f"{split}.json").capped_wer, 4)
        write_json(args.results, results := results | {key: result})


if __name__ == "__main__":
    main()
