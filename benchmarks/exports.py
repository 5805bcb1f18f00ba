"""Does each export, in its own runtime, get the WER that `transcribe` does?

    python benchmarks/exports.py SJTU RUN WORK [--only FORMAT...]

RUN is an adapted Whisper or CTC model. The clips are SJTU-PD's 30 test clips with most words. It needs
the `dev` extra, and whisper.cpp's `whisper-cli`.
"""

import shutil

from adapting import sjtu_clips
from processes import APGRPO, PEERS, as_files, exported, timed
from runs import arguments

from apgrpo_hf.files.writing import write_json
from apgrpo_hf.models.checkpoint import Checkpoint

OF_WHISPER = {"ctranslate2 --int8": ("faster_whisper", "1,int8"), "ggml": ("whisper_cpp", "")}
OF_CTC = {"onnx": ("onnxruntime", ""), "onnx --int8": ("onnxruntime", "")}


def main():
    args, results = arguments(__doc__, "exports", "sjtu", "run", can_validate=False)
    clips = [(row["text"], clip) for split, row, clip in sjtu_clips(args) if split == "test" and row["text"]]
    texts, paths = as_files(
        sorted(clips, key=lambda clip: -len(clip[0].split()))[:30], args.work / "exports/clips"
    )
    base = Checkpoint(str(args.run)).base
    own = results.setdefault(base.name, {"words": len(" ".join(texts).split())})
    if "transcribe" not in own:
        own["transcribe"] = timed(*APGRPO, "transcribe", args.run, *paths).figures(texts)
    for form, (runtime, setting) in (
        OF_WHISPER if base.config["model_type"] == "whisper" else OF_CTC
    ).items():
        if form not in own and any(part in form for part in args.only):
            shutil.rmtree(folder := args.work / "exports/model", ignore_errors=True)
            exported(args.run, folder, *form.split())
            own[form] = timed(*PEERS, runtime, folder, setting, *paths).figures(texts)
            own[form]["size_gb"] = round(sum(path.stat().st_size for path in folder.iterdir()) / 1e9, 2)
            write_json(args.results, results)


if __name__ == "__main__":
    main()
