import csv
import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apgrpo_hf.corpora import CORPORA, sjtu_pd
from apgrpo_hf.corpora.metadata import read_metadata
from apgrpo_hf.corpora.records import Problems, Record
from apgrpo_hf.corpora.splits import split_by_transcripts, split_sparingly
from apgrpo_hf.errors import InputError

CLEAN = 'file_name,text,speaker,split\na.wav,"Tea, please",007,train\nsub/b.flac,None,Zoë,test\n'
EXPECTED = [("a", "Tea, please", "007", "train"), ("sub/b", "None", "Zoë", "test")]


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def read_folder(root, files, problems=None):
    write(root, {"a.wav": "", "sub/b.flac": ""} | files)
    records = CORPORA["folder"].read(root, problems or Problems())
    return [(record.id, record.text, record.speaker, record.split) for record in records]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "My recordings,,,\n\n" + CLEAN.replace("\nsub", "\n,,,\n\nsub"),
        "sep=;\nFile Name;Transcription;SPEAKER;Split\nA.WAV;Tea, please;007;Train\n"
        "sub\\b.flac;None;Zoë;TEST",
        "split\tspeaker\ttext\tfile_name\ntrain\t007\tTea, please\t./a.wav\ntest\tZoë\tNone\tsub/b.flac\n",
        CLEAN.replace(",", ", ").replace("Tea,  ", "Tea, "),
    ],
)
def test_metadata_as_people_save_it(tmp_path, content):
    assert read_folder(tmp_path, {"Metadata.CSV": content}) == EXPECTED


def test_json_lines_metadata(tmp_path):
    lines = "\n\n".join(json.dumps(row) for row in csv.DictReader(CLEAN.splitlines()))
    assert read_folder(tmp_path, {"metadata.jsonl": "\ufeff" + lines}) == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("path,text\na.wav,hi\n", "file_name"),
        ("file_name,words\na.wav,hi\n", "no `text` column, but 'words'"),
        ("file_name,text\na.wav,Tea, please\n", "line 2: more cells"),
        ('file_name,text\na.wav,"Tea\nsub/b.flac,hi\n', "bad quoting"),
        ("file_name,text\na.wav,hi\na.wav,ho\n", "line 3: duplicate id"),
        ("file_name,text,sentence\na.wav,hi,ho\n", "two columns"),
        ("file_name,split\na.wav,tset\n", "'tset'"),
        ("file_name,text\na.wav,Откройте окно\n".encode("cp1251"), "UTF-8"),
    ],
)
def test_bad_metadata_names_the_file_and_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=rf"metadata\.csv.*{cause}"):
        read_folder(tmp_path, {"metadata.csv": content})


@given(
    texts=st.lists(st.text("ab ,;\t|\"'\né", max_size=12), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t|"),
)
def test_any_text_survives_any_separator(tmp_path_factory, texts, delimiter):
    path = tmp_path_factory.mktemp("table") / "metadata.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [("file_name", "text"), *(("a.wav", t) for t in texts)]
        )
    assert [row["text"] for _, row in read_metadata(path)] == [text.strip() for text in texts]


def test_text_files_and_strays(tmp_path):
    problems = Problems()
    files = {"A.TXT": "\ufeffone", "sub/b.flac.txt": "two", "c.txt": "x", "._a.wav": ""}
    assert [row[:2] for row in read_folder(tmp_path, files, problems)] == [("a", "one"), ("sub/b", "two")]
    assert sorted(Path(entry["file"]).name for entry in problems.entries) == ["c.txt"]


def test_a_take_column_that_counts_attempts_is_refused(tmp_path):
    with pytest.raises(InputError, match="same `take`"):
        read_folder(tmp_path, {"metadata.csv": "file_name,text,take\na.wav,tea,1\nsub/b.flac,milk,1\n"})


def test_a_speaker_is_one_person_in_any_letter_case(tmp_path):
    rows = read_folder(tmp_path, {"metadata.csv": "file_name,speaker\na.wav,Ann\nsub/b.flac,ANN\n"})
    assert [row[2] for row in rows] == ["Ann", "Ann"]


def test_two_transcripts_for_one_clip_are_refused(tmp_path):
    with pytest.raises(InputError, match="different transcripts"):
        read_folder(tmp_path, {"metadata.csv": CLEAN, "a.txt": "Coffee"})


@pytest.mark.parametrize(
    ("transcribed", "expected"),
    [
        (0, {("train", False): 70, ("validation", False): 15, ("test", False): 15}),
        (2, {("train", False): 83, ("validation", False): 15, ("test", True): 2}),
        (10, {("train", False): 90, ("validation", True): 5, ("test", True): 5}),
        (60, {("train", False): 40, ("train", True): 42, ("validation", True): 9, ("test", True): 9}),
    ],
)
def test_where_transcripts_go(transcribed, expected):
    records = [Record(str(i), str(i), "s", Path(), "hi" if i < transcribed else None) for i in range(100)]
    split_by_transcripts(records, 0)
    assert Counter((record.split, record.text is not None) for record in records) == expected


@pytest.mark.parametrize("clips", [12, 60, 200])
def test_adapts_split_has_no_cliffs(clips):
    before = Counter()
    for transcribed in range(clips + 1):
        records = [
            Record(str(i), str(i), "s", Path(), "hi" if i < transcribed else None) for i in range(clips)
        ]
        split_sparingly(records, 0)
        typed = Counter(record.split for record in records if record.text)
        assert all(abs(typed[split] - before[split]) <= 2 for split in typed | before)
        assert bool(typed["test"]) == bool(transcribed) and typed["train"] >= transcribed // 2
        sizes, before = Counter(record.split for record in records), typed
        assert sizes["train"] >= 2 * clips // 3 and sizes["test"] and sizes["validation"] >= 2


@pytest.mark.parametrize("split", [split_by_transcripts, split_sparingly])
@given(st.lists(st.tuples(st.integers(0, 30), st.booleans()), min_size=1, max_size=60), st.integers(0, 9))
def test_a_take_is_never_in_two_splits(split, clips, seed):
    records = [
        Record(str(i), str(take), "s", Path(), "hi" if known else None)
        for i, (take, known) in enumerate(clips)
    ]
    split(records, seed)
    assert len({(record.take, record.split) for record in records}) == len({take for take, _ in clips})


@pytest.fixture
def sjtu(tmp_path):
    folders = {"DL": "DL", "LW": "LW", "emma/IC": "IC", "emma/WP": "WP", "Faces/BG_ori": "BG"}
    files = {
        f"{version}-speech-dataset/{folder}/{stem}{number}.{suffix}": "made up"
        for version in ("original", "denoised")
        for folder, stem in folders.items()
        for number in range(1, 13)
        for suffix in ("wav", "txt")
    }
    strays = {"speech/data/smoke.wav": "", "original-speech-dataset/DL/DL.csv": ""}
    return write(tmp_path / "downloads" / "repo", files | strays)


@pytest.mark.parametrize("level", ["..", ".", "original-speech-dataset"])
def test_sjtu_seen_speakers_from_any_level(sjtu, level):
    records = sjtu_pd.read(sjtu / level, Problems())
    sjtu_pd.CORPUS.protocols["seen-speakers"](records, None, 0)
    assert Counter(record.speaker for record in records) == {"DL": 12, "LW": 12, "emma": 24, "BG": 12}
    split_of = {record.id: record.split for record in records}
    assert [split_of[f"emma/IC/IC{n}"] for n in range(1, 13)] == ["train"] * 6 + ["validation"] + ["test"] * 5


def test_sjtu_held_out_speakers_never_validates_on_the_largest(sjtu):
    records = sjtu_pd.read(sjtu, Problems())
    sjtu_pd.CORPUS.protocols["held-out-speakers"](records, "dl", 0)
    expected = {("DL", "test"), ("LW", "validation"), ("emma", "train"), ("BG", "train")}
    assert {(record.speaker, record.split) for record in records} == expected


def test_sjtu_download_unpacks_the_original_audio(sjtu, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="--download"):
        sjtu_pd.read(tmp_path / "new", Problems())
    archive = shutil.make_archive(str(tmp_path / "archive"), "zip", sjtu.parent)
    monkeypatch.setattr(sjtu_pd, "ARCHIVE_URL", Path(archive).as_uri())
    sjtu_pd.download(tmp_path / "new")
    assert len(sjtu_pd.read(tmp_path / "new", Problems())) == 60
