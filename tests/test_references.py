"""A reference is a person's words for that very sound. Anything else is untranscribed, and counted."""

import json
import unicodedata

import numpy as np
import openpyxl
import pytest
import soundfile
import tiny
import tiny_ctc
import trees
from scipy.signal import butter, sosfilt
from stored import read_json, rows_of
from test_corpora import CLEAN, EXPECTED, read_folder

from apgrpo_hf.corpora import sap
from apgrpo_hf.corpora.chat_format import Transcript
from apgrpo_hf.corpora.records import Problems
from apgrpo_hf.dataset.reading import PreparedDataset, waveform
from apgrpo_hf.errors import InputError
from apgrpo_hf.metrics import normalise
from apgrpo_hf.metrics.sap import sap_wer


def texts(root, files):
    return [row[1] or None for row in read_folder(root, files)]


@pytest.mark.parametrize("mark", ["NA", "#N/A", "N/A", "NaN", "NULL", "<NA>"])
def test_a_mark_for_a_missing_value_is_no_transcript_and_no_take(tmp_path, mark):
    table = f"file_name,text,take\na.wav,{mark},{mark}\nsub/b.flac,tea,{mark}\nc.wav,milk,{mark}\n"
    assert texts(tmp_path, {"metadata.csv": table, "c.wav": ""}) == [None, "milk", "tea"]


@pytest.mark.parametrize("value", [float("nan"), False, None])
def test_missing_values_in_json_lines(tmp_path, value):
    rows = [{"file_name": "a.wav", "text": value}, {"file_name": "sub/b.flac", "text": "nan"}]
    assert texts(tmp_path, {"metadata.jsonl": "\n".join(map(json.dumps, rows))}) == [None, "nan"]


def test_none_and_nan_are_words(tmp_path):
    assert texts(tmp_path, {"metadata.csv": "file_name,text\na.wav,none\nsub/b.flac,Nan\n"}) == [
        "none",
        "Nan",
    ]


def test_a_quotation_that_spans_rows_of_a_tsv_joins_none(tmp_path):
    table = 'file_name\ttext\na.wav\t"Tea\nc.wav\tor milk\nsub/b.flac\tshe said"\n'
    assert texts(tmp_path, {"metadata.tsv": table, "c.wav": ""}) == ['"Tea', "or milk", 'she said"']


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_text_as_windows_saves_it(tmp_path, encoding):
    assert read_folder(tmp_path / "a", {"metadata.csv": CLEAN.encode(encoding)}) == EXPECTED
    assert texts(tmp_path / "b", {"a.txt": "it’s a café".encode(encoding)}) == ["it’s a café", None]


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [("My clips",), (), ("file_name", "text", "speaker", "split"), *EXPECTED]:
        book.active.append(row)
    book.save(tmp_path / "metadata.xlsx")
    assert read_folder(tmp_path, {}) == EXPECTED


def test_names_match_in_either_unicode_form_and_without_a_suffix(tmp_path):
    files = {
        unicodedata.normalize("NFD", "é.wav"): "",
        "é.txt": "one",
        "metadata.csv": "file_name,text\na,two",
    }
    assert set(texts(tmp_path, files)) == {"one", "two", None}


def test_a_table_that_is_not_used_is_named(tmp_path):
    read_folder(tmp_path, {"transcripts.csv": CLEAN}, problems := Problems())
    assert [entry["file"] for entry in problems.entries] == [str(tmp_path / "transcripts.csv")]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (r"{\rtf1\ansi Tea, please}", "RTF"),
        ("1\n00:00:00,000 --> 00:00:01,000\nTea, please\n", "SRT"),
        ("0.000000\t1.250000\tTea, please\n", "Audacity"),
        ("[00:01] Tea, please", "time stamps"),
    ],
)
def test_markup_in_a_text_file_is_refused_by_name(tmp_path, content, name):
    with pytest.raises(InputError, match=rf"a\.txt.*{name}"):
        read_folder(tmp_path, {"a.txt": content})


@pytest.mark.parametrize("columns", ["offset,duration\n{},0,3\n{},4.5,2", "start,end\n{},0,3\n{},0:04.5,6.5"])
def test_a_row_with_times_is_that_segment(apgrpo, tmp_path, columns):
    (tmp_path / "in").mkdir()
    soundfile.write(tmp_path / "in/a.wav", whole := tiny.sound(0, 11), 16_000)
    (tmp_path / "in/metadata.csv").write_text("file_name,text," + columns.format("a.wav,tea", "a.wav,milk"))
    apgrpo("prepare", "folder", tmp_path / "in", tmp_path / "out", "--no-evidence")
    clips = {row["text"]: waveform(row) for row in rows_of(tmp_path / "out").values()}
    np.testing.assert_allclose(clips["tea"], whole[:48_000], atol=1e-4)
    np.testing.assert_allclose(clips["milk"], whole[72_000:104_000], atol=1e-4)


def test_a_draft_is_no_reference_until_it_is_edited_and_then_is_never_replaced(apgrpo, whisper, tmp_path):
    folder = tiny.make_folder(tmp_path / "in", 6)
    command = ["transcribe", whisper, *sorted(folder.iterdir()), "--output-dir", folder]
    apgrpo(*command)
    (folder / "clip01.txt").write_text("my own words")
    assert "clip01.txt" in apgrpo(*command, "--overwrite", status=2).err
    printed = apgrpo("prepare", "folder", folder, tmp_path / "out", "--no-evidence")
    assert [row["text"] for row in rows_of(tmp_path / "out").values() if row["text"]] == ["my own words"]
    assert "5 kept" in printed.out and "draft" in printed.out


def babble(seed):
    """Gliding harmonics, which differ from seed to seed as utterances do."""
    generator, time = np.random.default_rng(seed), np.linspace(0, 1, 32_000)

    def curve(low, high):
        return np.interp(time, np.linspace(0, 1, 14), generator.uniform(low, high, 14))

    phase = 2 * np.pi * np.cumsum(curve(100, 220)) / 16_000
    return sum(curve(0, 0.2) ** 2 * np.sin(step * phase) for step in range(1, 20))


def test_twins_share_a_split(apgrpo, tmp_path):
    low_pass = butter(4, 4000, fs=16_000, output="sos")
    for name in ("original", "denoised"):
        (tmp_path / "in" / name).mkdir(parents=True)
    for seed in range(20):
        hiss = np.random.default_rng(seed).normal(0, 0.003, 32_000)
        soundfile.write(tmp_path / f"in/original/{seed}.wav", babble(seed) + hiss, 16_000)
        soundfile.write(
            tmp_path / f"in/denoised/take{20 - seed}.mp3", sosfilt(low_pass, babble(seed)) / 2, 16_000
        )
    apgrpo("prepare", "folder", tmp_path / "in", tmp_path / "out", "--no-evidence")
    dataset = PreparedDataset.open(tmp_path / "out")
    place = {row["id"]: (name, row["take"]) for name in dataset.splits for row in dataset.split(name)}
    assert len(set(place.values())) == 20
    assert all(place[f"original/{seed}"] == place[f"denoised/take{20 - seed}"] for seed in range(20))


def test_a_lone_test_folder_is_all_test(apgrpo, tmp_path):
    tiny.make_folder(tmp_path / "in/test", 15, transcribed=15)
    apgrpo("prepare", "folder", tmp_path / "in", tmp_path / "out", "--no-evidence")
    assert PreparedDataset.open(tmp_path / "out").splits.num_rows == {"test": 15}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("I do(n't) want soup", "I don't want soup"),
        ("the blɪk@u [: x@n] fell", "the fell"),
        ("wi↑ndow", "window"),
        ("pil∙low", "pillow"),
        ("pa≠per", "paper"),
        ("⌊2 no ⌋2", "no"),
        ("ˈkettle", "kettle"),
    ],
)
def test_chat_marks(tmp_path, line, said):
    head = trees.chat().split("\n*")[0]
    (tmp_path / "a.cha").write_text(f"{head}\n*PAR:\t{line} .\n@End\n")
    assert normalise(Transcript(tmp_path / "a.cha").text) == normalise(said)


@pytest.mark.parametrize(
    ("transcript", "right", "wrong"),
    [
        ("Play ~N ~P ~R news.", "Play NPR news", "Play news"),
        ("Tell us about a hobby.] I like fishing.", "I like fishing", "Tell us about a hobby I like fishing"),
        ("I went to {w:2} yesterday.", "I went to New York yesterday", "I went to New York today"),
    ],
)
def test_sap_markup(transcript, right, wrong):
    references = [list(sap.references(transcript))]
    assert sap_wer([right], references)["sap_wer"] == 0 < sap_wer([wrong], references)["sap_wer"]
    assert not set("~]{") & set(references[0][1])


@pytest.mark.parametrize(
    ("transcript", "hypothesis", "official"),
    [
        ("Daughter play { } {w:1} music music and now.", "Daughter off play music music and now.", 1 / 6),
        ("{u:now} please play {w:} music.", "my play and music.", 2 / 3),
        ("{w:2} call now the {w:2}!", "and call kitchen now the call call kitchen", 1 / 3),
    ],
)
def test_unknown_words_are_aligned_as_the_challenges_scorer_aligns_them(transcript, hypothesis, official):
    assert sap_wer([hypothesis], [sap.references(transcript)])["sap_wer"] == pytest.approx(official)


def test_evaluate_gives_sap_wer_where_there_is_a_verbatim(apgrpo, listener, tmp_path):
    (root := tmp_path / "sap/Dev/s0").mkdir(parents=True)
    soundfile.write(root / "a.wav", tiny_ctc.utterance(0, ["red", "water", "open"])[0], 16_000)
    files = [{"Filename": "a.wav", "Prompt": {"Transcript": "(red) water open"}}]
    (root / "s0.json").write_text(json.dumps({"Files": files}))
    apgrpo("prepare", "sap", tmp_path / "sap", tmp_path / "data", "--no-evidence")
    apgrpo("evaluate", listener, tmp_path / "data", tmp_path / "out")
    metrics = read_json(tmp_path / "out/metrics.json")
    assert (metrics["wer"], metrics["sap_wer"]) == (0.5, 0)


def test_overlap_with_training_is_in_the_report(apgrpo, listener, tmp_path):
    folder = tiny.make_folder(tmp_path / "in", 2)
    (folder / "metadata.csv").write_text("file_name,text,split\nclip00,red,train\nclip01,red,test\n")
    apgrpo("prepare", "folder", folder, tmp_path / "data", "--no-evidence")
    apgrpo("evaluate", listener, tmp_path / "data", tmp_path / "out")
    assert "1 of these clips" in (tmp_path / "out/report.html").read_text()
