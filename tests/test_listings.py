"""Other toolkits' lists of clips give the dataset that the same clips in a folder give."""

import json
import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import tiny
from datasets import Audio, Dataset, DatasetDict, Features, Value
from stored import read_json, read_lines
from test_hub import hub  # noqa: F401

from apgrpo_hf import SpeechGRPOConfig, SpeechGRPOTrainer, prepare
from apgrpo_hf.errors import InputError

TEXTS = ["Open the window.", "Tea, please", None, "Zoë is here", "#N/A", "the kettle"]
SPLITS = ["train", "train", "train", "validation", "test", "test"]
SPANS = [(0.5, 1.5), (2.0, 3.25)]
COMPARED = ("id", "take", "speaker", "audio", "duration", "text", "offset", "recording", "fingerprints")


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    root, rows = tmp_path_factory.mktemp("clips"), []
    for index, (text, split) in enumerate(zip(TEXTS, SPLITS, strict=True)):
        soundfile.write(path := root / f"clip{index}.wav", tiny.sound(index), 16_000)
        rows.append({"path": path, "id": path.stem, "text": text, "speaker": f"s{index % 2}", "split": split})
    return rows


@pytest.fixture(scope="module")
def pieces(tmp_path_factory):
    soundfile.write(path := tmp_path_factory.mktemp("long") / "talk.wav", tiny.sound(9, 4), 16_000)
    shared = {"path": path, "speaker": "s0", "split": "test"}
    return [
        shared | {"id": f"talk@{round(1000 * start):08}", "text": text, "start": start, "end": end}
        for (start, end), text in zip(SPANS, TEXTS, strict=False)
    ]


def by_split(rows):
    return {split: [row for row in rows if row["split"] == split] for split in {row["split"] for row in rows}}


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def as_folder(root, rows):
    for row in rows:
        shutil.copy(row["path"], root)
    kept = ("text", "speaker", "split", "start", "end")
    write_lines(
        root / "metadata.jsonl",
        [{"file_name": row["path"].name} | {k: row.get(k) for k in kept} for row in rows],
    )


def as_nemo(root, rows):
    for split, part in by_split(rows).items():
        lines = [
            {
                "audio_filepath": str(row["path"]),
                "text": row["text"],
                "speaker": row["speaker"],
                "mood": "calm",
            }
            | (
                {"offset": row["start"], "duration": row["end"] - row["start"]}
                if "start" in row
                else {"duration": 1}
            )
            for row in part
        ]
        write_lines(root / f"{split}_manifest.json", lines)


def as_kaldi(root, rows):
    for split, part in by_split(rows).items():
        files = {
            "wav.scp": {f"{row['path'].stem} {row['path']}" for row in part},
            "text": [f"{row['id']} {row['text']}" for row in part if row["text"]],
            "utt2spk": [f"{row['id']} {row['speaker']}" for row in part],
            "utt2mood": [f"{row['id']} calm" for row in part],
            "segments": [f"{row['id']} talk {row['start']} {row['end']}" for row in part if "start" in row],
        }
        (folder := root / split.replace("validation", "dev")).mkdir()
        for name in filter(files.get, files):
            (folder / name).write_text("\n".join(sorted(files[name])))


def lhotse_sets(part):
    from lhotse import Recording, RecordingSet, SupervisionSegment, SupervisionSet

    recordings = RecordingSet.from_recordings(map(Recording.from_file, sorted({row["path"] for row in part})))
    supervisions = []
    for row in part:
        name, start = row["path"].stem, row.get("start", 0)
        length = row.get("end", recordings[name].duration) - start
        own = {"text": row["text"], "speaker": row["speaker"], "custom": {"mood": "calm"}}
        supervisions.append(SupervisionSegment(row["id"], name, start, length, **own))
    return recordings, SupervisionSet.from_segments(supervisions)


def as_lhotse(root, rows):
    for split, part in by_split(rows).items():
        for name, manifest in zip(("recordings", "supervisions"), lhotse_sets(part), strict=True):
            manifest.to_file(root / f"mine_{name}_{split}.jsonl.gz")


def as_lhotse_cuts(root, rows):
    from lhotse import CutSet

    for split, part in by_split(rows).items():
        CutSet.from_manifests(*lhotse_sets(part)).trim_to_supervisions().to_file(root / f"cuts_{split}.jsonl")


def table_of(part):
    kinds = Features({"sound": Audio(), **dict.fromkeys(("sentence", "speaker_id", "mood"), Value("string"))})
    cells = [
        {"sound": {"bytes": row["path"].read_bytes(), "path": row["path"].name}, "mood": "calm"}
        | {"sentence": row["text"], "speaker_id": row["speaker"]}
        for row in part
    ]
    return pa.Table.from_pylist(cells, kinds.arrow_schema)


def as_dataset(root, rows):
    for split, part in by_split(rows).items():
        pq.write_table(table_of(part), root / f"{split}-00000.parquet")


def as_dataset_on_disk(root, rows):
    DatasetDict({split: Dataset(table_of(part)) for split, part in by_split(rows).items()}).save_to_disk(root)


def prepared_by(write, rows, root):
    (source := root / write.__name__).mkdir()
    write(source, rows)
    return prepare(write.__name__.split("_")[1], source, root / f"{write.__name__}-out", evidence=False)


def assert_same(data, expected):
    assert {name: part.select_columns(COMPARED).to_list() for name, part in data.items()} == {
        name: part.select_columns(COMPARED).to_list() for name, part in expected.items()
    }


@pytest.mark.parametrize(
    "write", [as_nemo, as_kaldi, as_lhotse, as_lhotse_cuts, as_dataset, as_dataset_on_disk]
)
def test_whole_clips(write, clips, tmp_path):
    data = prepared_by(write, clips, tmp_path)
    assert_same(data, prepared_by(as_folder, clips, tmp_path))
    assert data["train"]["mood"] == ["calm"] * 3
    assert not list(tmp_path.glob("*-out/**/*.wav"))


@pytest.mark.parametrize("write", [as_nemo, as_kaldi, as_lhotse, as_lhotse_cuts])
def test_pieces_of_a_recording(write, pieces, tmp_path):
    data = prepared_by(write, pieces, tmp_path)
    assert_same(data, prepared_by(as_folder, pieces, tmp_path))
    assert data["test"]["duration"] == [1, 1.25]


def test_a_dataset_on_the_hub(hub, clips, tmp_path):  # noqa: F811
    (files := tmp_path / "files").mkdir()
    as_dataset(files, clips)
    hub.add("acme/speech", {path.name: path.read_bytes() for path in files.iterdir()}, kind="dataset")
    data = prepare("dataset", "acme/speech", tmp_path / "out", evidence=False)
    assert_same(data, prepared_by(as_folder, clips, tmp_path))


def test_columns_are_asked_for_where_they_are_unclear(apgrpo, clips, tmp_path):
    cells = [
        {
            "voice": {"array": soundfile.read(row["path"])[0], "sampling_rate": 16_000},
            "said": "a b",
            "duration": 7,
        }
        for row in clips
    ]
    pq.write_table(pa.Table.from_pylist(cells), tmp_path / "all.parquet")
    command = ["prepare", "dataset", tmp_path / "all.parquet", tmp_path / "out", "--no-evidence"]
    assert "--audio-column, as one of voice, said" in apgrpo(*command, status=2).err
    assert "--text-column" in apgrpo(*command, "--audio-column=voice", status=2).err
    printed = apgrpo(*command, "--audio-column=voice", "--text-column=said")
    assert "2 train, 2 validation, 2 test" in printed.out and "leaving out its own duration" in printed.err


def test_relative_paths_and_missing_files(clips, tmp_path):
    lines = [{"audio_filepath": os.path.relpath(row["path"], tmp_path)} for row in clips[:2]]
    write_lines(tmp_path / "test.json", [*lines, {"audio_filepath": "gone.wav"}])
    assert len(prepare("nemo", tmp_path / "test.json", tmp_path / "out", evidence=False)["test"]) == 2
    assert [entry["reason"] for entry in read_lines(tmp_path / "out/problems.jsonl")] == ["file not found"]


def test_a_command_in_a_kaldi_list_is_never_run(tmp_path):
    (tmp_path / "wav.scp").write_text(f"a touch {tmp_path}/ran |")
    with pytest.raises(InputError, match="a is a command"):
        prepare("kaldi", tmp_path, tmp_path / "out", evidence=False)
    assert not (tmp_path / "ran").exists()


def test_cuts_whose_audio_is_not_their_file_are_counted(clips, tmp_path):
    from lhotse import CutSet

    cuts = CutSet.from_manifests(*lhotse_sets(clips[:2]))
    (cuts + cuts.perturb_speed(1.1) + cuts.pad(duration=9)).to_file(tmp_path / "cuts_test.jsonl.gz")
    assert len(prepare("lhotse", tmp_path, tmp_path / "out", evidence=False)["test"]) == 2
    assert sum(read_json(tmp_path / "out/apgrpo.json")["problems"].values()) == 4


def test_extra_columns_reach_a_reward(whisper, clips, tmp_path):
    data, moods = prepared_by(as_nemo, clips, tmp_path), []

    def calm(completions, mood):
        moods.extend(mood)
        return np.arange(len(completions))

    args = SpeechGRPOConfig(str(tmp_path / "run"), max_steps=1, num_generations=2)
    SpeechGRPOTrainer(whisper, calm, args, data["train"], data["validation"]).train()
    assert set(moods) == {"calm"}
