import itertools
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tiny
import trees
from hypothesis import given
from hypothesis import strategies as st
from stored import read_json, read_lines

from apgrpo_hf.corpora import CORPORA, adresso
from apgrpo_hf.corpora.records import Problems
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.errors import InputError

SPOKEN = ["I want I want the jar falling ice cream", "it's a cookie", None]


@pytest.fixture
def build(apgrpo, tmp_path, no_weights):
    """Prepares a corpus, checks that every file is accounted for, and gives its rows and the reasons."""
    numbers = itertools.count()

    def run(corpus, source, *options):
        output = tmp_path / f"out{next(numbers)}"
        apgrpo("prepare", corpus, source, output, "--no-evidence", *options)
        splits = PreparedDataset.open(output).splits
        rows = {
            row["id"]: row | {"split": name}
            for name, clips in splits.items()
            for row in clips.remove_columns("audio")
        }
        entries = read_lines(output / "problems.jsonl")
        counted = {Path(entry["file"]) for entry in entries if entry["action"] == "skipped"}
        reader = (
            {"transcripts": options[1]}
            if "--transcripts" in options
            else {"microphones": ["all"]}
            if "all" in options
            else {}
        )
        kept = {name.partition("@")[0] for name in rows}
        records = [
            record
            for record in CORPORA[corpus].read(source.resolve(), Problems(), **reader)
            if record.id in kept
        ]
        used = {path for record in records for path in (record.path, *record.companions)}
        assert {path for path in source.resolve().rglob("*") if path.is_file()} <= used ^ counted
        run.manifest, run.card = read_json(output / "apgrpo.json"), (output / "README.md").read_text()
        return rows, {"/".join(Path(entry["file"]).parts[-3:]): entry["reason"] for entry in entries}

    return run


def speakers(rows, split):
    return {row["speaker"] for row in rows.values() if row["split"] == split}


@pytest.fixture(scope="module")
def torgo(tmp_path_factory):
    return trees.torgo(tmp_path_factory.mktemp("torgo") / "TORGO")


def test_torgo(build, torgo):
    rows, reasons = build("torgo", torgo)
    assert [speakers(rows, split) for split in ("test", "validation", "train")] == [
        {"F01"},
        {"F03"},
        {"F04", "M01", "M03", "FC01"},
    ]
    head, array = (rows[f"M01/Session2_3/0002-{microphone}"] for microphone in ("head", "array"))
    assert head["take"] == array["take"] and head["duration"] != array["duration"]
    described = ("text", "kind", "condition", "severity", "microphone")
    assert [head[key] for key in described] == [
        "The kettle is boiling.",
        "sentence",
        "dysarthria",
        "severe",
        "head",
    ]
    assert [rows["FC01/Session1/0001-array"][key] for key in described] == [
        "yes",
        "word",
        "control",
        None,
        "array",
    ]
    odd = {name[13:17]: row["text"] for name, row in rows.items() if name.startswith("F01/Session2/")}
    assert odd == {"0002": None, "0004": "tear", "0005": "fee", "0009": None}
    assert reasons.items() >= {
        ("Session2/wav_headMic/0001.wav", "the prompt is an instruction, not words"),
        ("Session2/wav_headMic/0003.wav", "marked as noise"),
        ("Session2/prompts/0006.txt", "prompt without a recording"),
        ("Session2/wav_headMic/0007.wav", "empty file"),
        ("Session2/wav_headMic/0008.wav", "empty file"),
        ("Session3/wav_headMic/0001.wav", "no prompt"),
    }
    assert "| test | 24 | 0 (0%) | 20 (91%) | 0 (0%) |" in build.card


@pytest.mark.parametrize(
    ("level", "clips"),
    [
        ("..", 115),
        ("F", 65),
        ("M", 30),
        ("F/F04", 20),
        ("M/M03/Session2", 10),
        ("F/F04/Session1/wav_headMic", 10),
    ],
)
def test_torgo_from_any_level(build, torgo, level, clips):
    rows, _ = build("torgo", torgo / level)
    assert len(rows) == clips and sum(row["text"] is None for row in rows.values()) <= 3


def test_torgo_folds_and_options(build, torgo, apgrpo, tmp_path):
    rows, reasons = build("torgo", torgo, "--fold", "f03", "--microphones", "head")
    assert (speakers(rows, "test"), speakers(rows, "validation")) == ({"F03"}, {"F04"})
    assert reasons["Session1/wav_arrayMic/0001.wav"] == "another microphone"
    rows, _ = build("torgo", torgo, "--protocol", "prompt-disjoint")
    texts = {
        split: {row["text"] for row in rows.values() if row["split"] == split} - {None}
        for split in ("train", "test")
    }
    assert texts["test"] and texts["train"] and not texts["test"] & texts["train"]
    assert build.manifest["overlap"]["test"]["prompt_in_train"] == 0
    for options, cause in (
        (["--fold", "FC01"], "no fold"),
        (["--microphones", "M5"], "no microphone"),
        (["--audio-version", "x"], "takes no"),
    ):
        assert cause in apgrpo("prepare", "torgo", torgo, tmp_path / "bad", *options, status=2).err


@pytest.fixture(scope="module", params=[False, True], ids=["current", "older"])
def uaspeech(request, tmp_path_factory):
    return trees.uaspeech(tmp_path_factory.mktemp("uaspeech") / "UASpeech", old=request.param)


@pytest.mark.parametrize("level", ["..", ".", "audio"])
def test_uaspeech(build, uaspeech, level):
    rows, reasons = build("uaspeech", uaspeech / level)
    assert len(rows) == 3 * 12 - 2
    for name, row in rows.items():
        _, block, code, microphone = name.split("_")
        assert (row["text"], microphone) == (trees.uaspeech_word(block, code).lower(), "M5")
        assert (row["split"] == "test") == (block == "B2")
    assert speakers(rows, "validation") and "CF02" not in speakers(rows, "validation")
    assert (rows["M05_B1_C1_M5"]["severity"], rows["CF02_B1_C1_M5"]["condition"]) == (
        "mid intelligibility",
        "control",
    )
    assert Counter(reasons.values())["another microphone"] == 36


def test_uaspeech_from_one_speaker_and_with_all_microphones(build, uaspeech):
    rows, _ = build("uaspeech", sorted(uaspeech.glob("audio/**/F02"))[0])
    assert len(rows) == 12 and all(row["text"] for row in rows.values())
    rows, _ = build("uaspeech", uaspeech, "--microphones", "all", "--protocol", "leave-one-speaker-out")
    assert len(rows) == 70 and speakers(rows, "test") == {"F02"}
    assert len({(row["take"], row["split"]) for row in rows.values()}) == 36


@pytest.fixture
def interviews(tmp_path):
    return trees.adresso(tmp_path / "in/ADReSSo21")


@pytest.mark.parametrize("level", ["..", ".", "diagnosis"])
def test_adresso_keeps_only_the_participants_turns(build, interviews, level):
    rows, reasons = build("adresso", interviews / level)
    own = [row for row in rows.values() if row["speaker"] == "adrso001"]
    assert [value for row in own for value in (row["offset"], row["duration"])] == pytest.approx(
        [0.6, 0.9, 2, 0.9]
    )
    assert (own[0]["condition"], own[0]["severity"], own[0]["recording"]) == (
        "dementia",
        "MMSE 10-19",
        "adrso001",
    )
    assert (
        rows["adrso007@00000600"]["condition"] == "control"
        and rows["adrsdt1@00000600"]["condition"] == "diagnosis not given"
    )
    assert speakers(rows, "test") == {"adrsdt1"} and len(speakers(rows, "validation") - {"adrso007"}) == 1
    assert len(rows) == 12 and not any(row["text"] for row in rows.values())
    assert reasons["audio/ad/adrso004.wav"] == "lies past the end of the recording"
    assert (
        "no segmentation" in reasons["audio/ad/adrso005.wav"]
        and "no turn" in reasons["audio/ad/adrso006.wav"]
    )


@pytest.mark.parametrize(
    ("level", "people"),
    [
        ("diagnosis/train", 5),
        ("diagnosis/train/audio", 5),
        ("diagnosis/train/audio/ad", 4),
        ("diagnosis/test-dist", 1),
        ("progression", 1),
    ],
)
def test_adresso_from_inside(build, interviews, level, people):
    assert len({row["speaker"] for row in build("adresso", interviews / level)[0].values()}) == people


def test_test_set_labels_mark_controls_and_an_unknown_one_is_refused(build, interviews):
    trees.write(interviews, {"diagnosis/test-dist/labels.csv": "ID,Dx\nadrsdt1,Control\n"})
    assert build("adresso", interviews)[0]["adrsdt1@00000600"]["condition"] == "control"
    trees.write(interviews, {"diagnosis/test-dist/labels.csv": "ID,Dx\nadrsdt1,fine\n"})
    with pytest.raises(InputError, match=r"labels\.csv, line 2: the diagnosis 'fine'"):
        adresso.read(interviews, Problems())


def test_adresso_takes_the_users_transcripts(build, interviews, tmp_path):
    one_turn = {"diagnosis/train/segmentation/ad/adrso003.csv": "speaker,begin,end\nPAR,0,2000\n"}
    trees.write(interviews, one_turn)
    mine = trees.write(
        tmp_path / "mine", {"ADRSO005.cha": trees.chat(), "adrso003.txt": "\ufeffa red\r\nkettle"}
    )
    rows, _ = build("adresso", interviews, "--transcripts", mine)
    assert [rows[name]["text"] for name in sorted(rows) if "adrso005" in name] == SPOKEN
    assert rows["adrso003"]["text"] == "a red kettle"


@pytest.mark.parametrize(
    "table",
    [
        "\ufeff" + trees.SEGMENTATION.replace("\n", "\r\n"),
        "Turns;;\n\nSpeaker;Begin;End\ninv;0;600,0\n;;\npar;500;1500\nINV;1500;2000\n PAR ;2000,0;2900\n",
        "end\tbegin\tspeaker\n2900.0\t2000.0\tPAR\n600\t0\tINV\n1500\t500\tPAR",
    ],
)
def test_segmentation_as_people_save_it(tmp_path, table):
    assert adresso._participant_turns(trees.write(tmp_path, {"t.csv": table}) / "t.csv") == [
        (0.6, 1.5),
        (2, 2.9),
    ]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('speaker,begin,end\nPAR,500,"1,500"', "line 2.*thousands"),
        ("speaker,begin,end\nPAR,0.5,12.25", "milliseconds"),
        ("speaker,begin,end\nPAR,900,500", "line 2.*before"),
        ("speaker,begin,end\nPAR,00:01,00:02", "line 2.*number"),
        ("speaker,from,to\nPAR,0,900", "no header"),
        ("who,begin,end\nPAR,0,900", "no `speaker`"),
    ],
)
def test_bad_segmentation_names_the_cause(tmp_path, table, cause):
    with pytest.raises(InputError, match=rf"t\.csv.*{cause}"):
        adresso._participant_turns(trees.write(tmp_path, {"t.csv": table}) / "t.csv")


@given(
    st.lists(st.tuples(st.sampled_from(["PAR", "INV"]), st.integers(1, 20), st.integers(0, 8)), max_size=8)
)
def test_turns_are_the_seconds_when_only_the_participant_speaks(tmp_path_factory, rows):
    table = "speaker,begin,end\n" + "".join(
        f"{who},{start}000,{start + length}000\n" for who, start, length in rows
    )
    turns = adresso._participant_turns(trees.write(tmp_path_factory.mktemp("t"), {"t.csv": table}) / "t.csv")
    own, other = (
        {s for who, start, length in rows if who == name for s in range(start, start + length)}
        for name in ("PAR", "INV")
    )
    assert [second for start, end in turns for second in range(int(start), int(end))] == sorted(own - other)


@pytest.mark.parametrize(
    ("level", "people"),
    [("..", 5), (".", 5), ("train", 4), ("train/Transcription", 4), ("train/Full_wave_enhanced_audio/cd", 3)],
)
def test_adress(build, tmp_path, level, people):
    rows, reasons = build("chat", trees.adress(tmp_path / "in/ADReSS") / level)
    assert len(rows) == 3 * people
    for speaker in ("S002", "S003"):
        assert [rows[name]["text"] for name in sorted(rows) if speaker in name] == SPOKEN
    first = next(rows[name] for name in sorted(rows) if "S002" in name)
    assert (first["offset"], first["duration"], first["condition"], first["severity"]) == (
        0.5,
        1,
        "dementia",
        "MMSE 10-19",
    )
    assert reasons["Transcription/cd/S002.cha"] == "utterance without times"
    if people == 5:
        assert {(row["speaker"], row["condition"]) for row in rows.values() if row["split"] == "test"} == {
            ("S160", "dementia")
        }


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n*", "\n\n*").replace("\t", "    "),
    ],
)
def test_chat_as_editors_save_it(build, tmp_path, change):
    rows, _ = build("chat", trees.write(tmp_path / "in", {"a.wav": 3, "A.CHA": change(trees.chat())}))
    assert [row["text"] for row in rows.values()] == SPOKEN


def test_pitt_is_split_by_participant_and_its_folds_cover_everyone(build, tmp_path):
    root, tested = trees.pitt(tmp_path / "in"), []
    for fold in "1234":
        rows, _ = build("chat", root, "--protocol", "five-fold", "--fold", fold)
        assert len({(row["speaker"], row["split"]) for row in rows.values()}) == 4
        tested += speakers(rows, "test")
    assert sorted(tested) == ["001", "002", "003", "004"]
    assert "fluency" in rows["media/Dementia/fluency/001-2/0002"]["text"]


@pytest.mark.parametrize("corpus", ["torgo", "uaspeech", "adresso", "chat"])
def test_a_folder_without_the_corpus_is_refused(apgrpo, tmp_path, corpus):
    source = trees.write(tmp_path / "in", {"a.wav": 1})
    assert f"{source} holds no" in apgrpo("prepare", corpus, source, tmp_path / "out", status=2).err


def test_librispeech_keeps_its_subsets_from_any_level(build, apgrpo, tmp_path):
    files = {"LibriSpeech/SPEAKERS.TXT": "60 | M | train-clean-100 | 20.18 | |CBW|Simon"}
    for speaker, subset in enumerate(("train-clean-100", "dev-other", "test-clean", "test-other"), start=1):
        stem = f"LibriSpeech/{subset}/{speaker}/7/{speaker}-7"
        files |= {f"{stem}-0000.flac": 1, f"{stem}-0001.flac": 1}
        files[f"{stem}.trans.txt"] = f"\ufeff{speaker}-7-0000 IT'S A  KETTLE\r\n\r\n"
    root = trees.write(tmp_path / "in", files)
    rows, reasons = build("librispeech", root)
    assert [speakers(rows, split) for split in ("train", "validation", "test")] == [{"1"}, {"2"}, {"3", "4"}]
    assert rows["1-7-0000"]["text"] == "it's a kettle" and reasons["1/7/1-7-0001.flac"] == "in no .trans.txt"
    assert speakers(build("librispeech", root / "LibriSpeech/test-other/4")[0], "test") == {"4"}
    assert speakers(build("librispeech", root, "--subsets", "dev-other,Test-Clean")[0], "test") == {"3"}
    command = ["prepare", "librispeech", root, tmp_path / "refused", "--subsets", "train-clean-360"]
    assert "no subset train-clean-360" in apgrpo(*command, status=2).err


def test_talcs_reads_both_releases(build, apgrpo, whisper, tmp_path):
    files = {}
    for part in ("train_set", "dev_set", "test_set"):
        files |= {f"TALCS_corpus/{part}/wav/1/a.wav": 1, f"TALCS_corpus/{part}/wav/1/b.wav": 1}
        files[f"TALCS_corpus/{part}/label.txt"] = "a\t这是 ＡＰＰＬＥ，对吧\n"
    root = trees.write(tmp_path / "in", files)
    rows, _ = build("talcs", root)
    assert (rows["dev_set/a"]["split"], rows["dev_set/a"]["text"]) == ("validation", "这是 apple,对吧")
    assert build.manifest["language"] == "zh" and rows["test_set/b"]["text"] is None
    assert build("talcs", root / "TALCS_corpus/test_set/wav")[0]["test_set/a"]["text"]
    assert "--no-evidence" in apgrpo("prepare", "talcs", root, tmp_path / "refused", status=2).err

    earlier = {f"TAL_CSASR/cs_wav/{index}.wav": 1 for index in range(12)}
    earlier["TAL_CSASR/label"] = "".join(f"{index} 好 ok\n" for index in range(12))
    rows, _ = build("talcs", trees.write(tmp_path / "earlier", earlier))
    assert Counter(row["split"] for row in rows.values()) == {"train": 8, "validation": 2, "test": 2}


def test_sap_keeps_both_references_and_tests_on_dev(build, apgrpo, tmp_path):
    said = "#dis\n[Tell us more] I (I um) like (cs:the) {w:3} red {u:kit} one."
    entries = [("a", said), ("a", None), ("b", None), ("gone", "hello")]
    for index, folder in enumerate(["Train/s0", "Train/s1", "Train/s2", "Dev/s3"]):
        (root := tmp_path / "sap" / folder).mkdir(parents=True)
        files = [{"Filename": f"s{index}{n}.wav", "Prompt": {"Transcript": text}} for n, text in entries]
        listing = {"Files": files} | ({"Etiology": "ALS"} if index else {})
        (root / f"s{index}.json").write_text(json.dumps(listing))
        for offset, name in enumerate("abc"):
            sound = tiny.sound(10 * index + offset, rate=44_100)
            soundfile.write(root / f"s{index}{name}.wav", np.stack([sound, sound], 1), 44_100)
    rows, reasons = build("sap", tmp_path / "sap")
    assert (rows["s3a"]["text"], rows["s3a"]["verbatim"]) == (
        "I like the <unk> <unk> <unk> red <unk> one.",
        "I I um like the <unk> <unk> <unk> red <unk> one.",
    )
    assert (len(rows), rows["s3b"]["text"], rows["s3a"]["condition"]) == (8, None, "ALS")
    assert speakers(rows, "test") == {"s3"} and len(speakers(rows, "validation")) == 1
    assert {"listed, but not there", "in no speaker's list"} <= set(reasons.values())
    (root / "s3.json").write_text('{"Files": [3]}')
    assert "s3.json is not" in apgrpo("prepare", "sap", tmp_path / "sap", tmp_path / "bad", status=2).err
