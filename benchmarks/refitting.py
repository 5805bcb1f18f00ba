"""Could `adapt` make more of 20 transcripts?

    python benchmarks/refitting.py WORK [--results new.json]

WORK is that of adapting.py, after its `degraded/20 transcripts`. That run is cut short, or given another
final fit, and scored on the validation clips alone. If stopped, it goes on.
"""

from adapting import TURBO, change, errors
from runs import BFLOAT16, arguments, trained

from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.files.writing import write_json
from apgrpo_hf.workflows.export import export

FINAL_FITS = {
    "harder": {"num_train_epochs": 3},
    # Many errors are words that a transcript leaves out, a habit that a decoder might learn.
    "decoder": {
        "num_train_epochs": 4,
        "lora_target_modules": "decoder",
        "spec_augment": False,
        "padding_stride": 8,
    },
}


def variant(name, default, work):
    if name not in FINAL_FITS:
        return default / "stages" / name
    start, keys = default / "stages/self-training", FINAL_FITS[name]
    # An adapter that is trained further keeps its own modules.
    if "lora_target_modules" in keys:
        if not (work / "merged").exists():
            export(str(start), work / "merged")
        start = work / "merged"
    dataset, recipe = PreparedDataset.open(default / "dataset"), "whisper-turbo/few-transcripts"
    trained(recipe, start, dataset, work / name, final_fit=True, learning_rate=3e-4, **keys)
    return work / name


def undegraded(work):
    """What the download gets wrong even in the speech as it was recorded."""
    clips = PreparedDataset.open(work / "sjtu").split("validation")
    own = clips.filter(lambda speaker: speaker == "emma", input_columns="speaker")
    return errors(TURBO, own, work / "texts/undegraded")


def main():
    args, results = arguments(__doc__, "refitting", can_validate=False)
    default = args.work / "runs/degraded/20 transcripts"
    clips = PreparedDataset.open(args.work / "degraded-speech/dataset").split("validation")
    texts = args.work / f"texts/degraded/validation, {len(clips)} clips"
    names = ("sft", "self-training", *FINAL_FITS, "undegraded")
    for name in (name for part in args.only for name in names if part in name):
        if name not in results:
            if name == "undegraded":
                own, more = undegraded(args.work), {}
            else:
                own = errors(variant(name, default, args.work / "refits"), clips, texts)
                more = {"against_the_default": change(errors(default, clips, texts), own, clips)}
            results[name] = {"capped_wer": round(own.capped_wer, 4), **more, "bfloat16": BFLOAT16}
            write_json(args.results, results)
        print(name, results[name], flush=True)


if __name__ == "__main__":
    main()
