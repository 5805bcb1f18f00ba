"""Could `adapt` make more of its transcripts?

    python benchmarks/refitting.py WORK [--only KEY...] [--results new.json]

WORK is that of adapting.py, after its `degraded/20 transcripts` or `sjtu/all transcripts`. That run is cut
short, given another final fit, weakened or given a phrase list, and scored on the validation clips alone.
If stopped, it goes on.
"""

import shutil

from adapting import TURBO, change, errors
from phrases import rare_words
from runs import BFLOAT16, arguments, trained

from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.files.reading import read_json
from apgrpo_hf.files.writing import write_json
from apgrpo_hf.models.checkpoint import ADAPTER_CONFIG
from apgrpo_hf.models.run import model_files
from apgrpo_hf.spelling.phrases import PHRASES
from apgrpo_hf.workflows.export import export

DEFAULTS = {"degraded": "20 transcripts", "sjtu": "all transcripts"}
KEYS = (
    *(f"degraded/{name}" for name in ("sft", "self-training", "harder", "decoder", "undegraded")),
    *(f"sjtu/{name}" for name in ("self-training", "half", "phrases", "decoder")),
)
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


def refit(default, output, keys):
    start = default / "stages/self-training"
    # An adapter that is trained further keeps its own modules.
    if "lora_target_modules" in keys:
        if not (merged := output.with_name("merged")).exists():
            export(str(start), merged)
        start = merged
    dataset, recipe = PreparedDataset.open(default / "dataset"), "whisper-turbo/few-transcripts"
    trained(recipe, start, dataset, output, final_fit=True, learning_rate=3e-4, **keys)


def variant(name, default, output):
    if name in FINAL_FITS:
        refit(default, output, FINAL_FITS[name])
        return output
    if name not in ("half", "phrases"):
        return default / "stages" / name
    output.mkdir(parents=True, exist_ok=True)
    for path in model_files(default):
        shutil.copy(path, output)
    if name == "half":
        config = read_json(output / ADAPTER_CONFIG)
        write_json(output / ADAPTER_CONFIG, config | {"lora_alpha": config["lora_alpha"] / 2})
    else:
        splits = PreparedDataset.open(default / "dataset").splits.values()
        words = rare_words(text for split in splits for text in split["text"] if text)
        (output / PHRASES).write_text("\n".join(sorted(words)))
    return output


def undegraded(work):
    """What the download gets wrong even in the speech as it was recorded."""
    clips = PreparedDataset.open(work / "sjtu").split("validation")
    own = clips.filter(lambda speaker: speaker == "emma", input_columns="speaker")
    return errors(TURBO, own, work / "texts/undegraded")


def measure(key, work):
    speech, name = key.split("/")
    if name == "undegraded":
        return {"capped_wer": round(undegraded(work).capped_wer, 4)}
    default = work / "runs" / speech / DEFAULTS[speech]
    clips = PreparedDataset.open(work / f"{speech}-speech/dataset").split("validation")
    texts = work / "texts" / speech / f"validation, {len(clips)} clips"
    own = errors(variant(name, default, work / "refits" / key), clips, texts)
    return {
        "capped_wer": round(own.capped_wer, 4),
        "against_the_default": change(errors(default, clips, texts), own, clips),
    }


def main():
    args, results = arguments(__doc__, "refitting", can_validate=False)
    for key in (key for part in args.only for key in KEYS if part in key):
        if key not in results:
            results[key] = measure(key, args.work) | {"bfloat16": BFLOAT16}
            write_json(args.results, results)
        print(key, results[key], flush=True)


if __name__ == "__main__":
    main()
