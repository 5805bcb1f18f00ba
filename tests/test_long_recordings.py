import itertools
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tiny
from hypothesis import given
from hypothesis import strategies as st
from stored import read_lines, rows_of

from apgrpo_hf.corpora.records import Record
from apgrpo_hf.corpora.splits import split_by_transcripts
from apgrpo_hf.dataset.reading import waveform
from apgrpo_hf.evidence.dividing import divide_transcript
from apgrpo_hf.kernels import ctc_align, ctc_divide
from apgrpo_hf.spelling.alphabet import Alphabet

ALPHABET = Alphabet(tiny.LETTERS, 0, 4, False, "en")


def write_speech(path, turns):
    """Turns of 6 s, each followed by a second's pause."""
    path.parent.mkdir(exist_ok=True)
    with soundfile.SoundFile(path, "w", 16_000, 1) as file:
        for turn in range(turns):
            file.write(np.concatenate([tiny.sound(turn, 6), np.zeros(16_000)]))
    return path.parent


def test_a_long_file_is_cut_in_its_pauses_and_nothing_is_lost(apgrpo, tmp_path):
    folder = write_speech(tmp_path / "in/talk.wav", 12)
    apgrpo("prepare", "folder", folder, tmp_path / "out", "--no-evidence")
    pieces = sorted(rows_of(tmp_path / "out").values(), key=lambda row: row["offset"])
    assert all(row["duration"] <= 30 and row["recording"] == "talk" for row in pieces)
    assert all(6 < row["offset"] % 7 < 7 for row in pieces[1:])
    assert [row["offset"] for row in pieces[1:]] == pytest.approx(
        np.cumsum([row["duration"] for row in pieces[:-1]])
    )
    np.testing.assert_allclose(
        np.concatenate([*map(waveform, pieces)]), soundfile.read(folder / "talk.wav")[0], atol=1e-4
    )


def test_memory_does_not_grow_with_the_recording(apgrpo, tmp_path, monkeypatch):
    monkeypatch.setattr("apgrpo_hf.dataset.writing._CLIPS_A_GROUP", 4)
    peaks = []
    for turns in (5, 20, 120):
        folder = write_speech(tmp_path / f"in{turns}/talk.wav", turns)
        tracemalloc.start()
        apgrpo("prepare", "folder", folder, tmp_path / f"out{turns}", "--no-evidence")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_a_transcript_is_cut_with_its_recording(apgrpo, tmp_path, models, monkeypatch):
    folder, said = write_speech(tmp_path / "in/talk.wav", 10), [tiny.sentence(turn, 5) for turn in range(10)]
    (folder / "talk.txt").write_text("\n".join(said))

    def turns_in(samples):
        starts = np.flatnonzero(
            np.diff(np.convolve(samples != 0, np.ones(50))[: len(samples)] > 0, prepend=False)
            & (samples != 0)
        )
        return [
            min(range(10), key=lambda turn: np.abs(tiny.sound(turn, 6)[:800] - samples[at : at + 800]).sum())
            for at in starts
        ]

    def sure_model(self, clips):
        return [
            tiny.clear_ppg(ALPHABET, " ".join(said[turn] for turn in turns_in(clip)).split())
            for clip in clips
        ]

    monkeypatch.setattr("apgrpo_hf.evidence.ppg.PosteriorModel.__call__", sure_model)
    apgrpo("prepare", "folder", folder, tmp_path / "out", *models, "--no-evidence")
    for row in rows_of(tmp_path / "out").values():
        assert row["text"] == " ".join(
            said[round(row["offset"] / 7) : round((row["offset"] + row["duration"]) / 7)]
        )

    right = rows_of(tmp_path / "out")
    cases = [
        ("My brother drove us up to the lake last summer, and it rained all week. " * 4, 0),
        ("Session two on Monday", 0),
        (" ".join(said[::2]), 0),
    ]
    # One sentence is missing, and then one was never said.
    cases += [
        (" ".join(said[:-1]), len(right) - 1),
        ("Session two on Monday. " + " ".join(said), len(right) - 1),
    ]
    for text, kept in cases:
        (folder / "talk.txt").write_text(text)
        apgrpo("prepare", "folder", folder, tmp_path / "wrong", *models, "--no-evidence", "--overwrite")
        found = {name: row["text"] for name, row in rows_of(tmp_path / "wrong").items() if row["text"]}
        assert len(found) == kept and all(right[name]["text"] == found[name] for name in found)
        assert len(read_lines(tmp_path / "wrong/problems.jsonl")) == len(right) - kept


def test_notes_numbers_and_pieces_without_words():
    ppgs = [
        tiny.clear_ppg(ALPHABET, text.split()) for text in ("bring twenty five cups", "", "open the window")
    ]
    text = "Bring 25 cups. [coughs a lot] Open - the window!"
    assert divide_transcript(text, lambda: ppgs, ALPHABET) == [
        "Bring 25 cups. [coughs a lot]",
        "",
        "Open - the window!",
    ]
    assert divide_transcript("kettle " * 99, lambda: ppgs, ALPHABET) is None


@given(st.integers(0, 10**6), st.lists(st.integers(1, 3), min_size=1, max_size=4))
def test_dividing_equals_trying_every_division(seed, word_lengths):
    generator, breaks = np.random.default_rng(seed), np.cumsum([0, *word_lengths])
    labels = generator.integers(1, 4, breaks[-1])
    pieces = [
        np.log(generator.dirichlet(np.ones(4), generator.integers(1, 8))).astype(np.float32) for _ in range(3)
    ]

    def score(ends):
        total = 0.0
        for piece, (first, last) in zip(pieces, itertools.pairwise([0, *ends]), strict=True):
            own = labels[breaks[first] : breaks[last]]
            if (path := ctc_align(piece, own, 0)) is None:
                return -np.inf
            total += piece[np.arange(len(piece)), np.append(own, 0)[path]].sum()
        return total

    best = max(
        score([*ends, len(word_lengths)])
        for ends in itertools.combinations_with_replacement(range(len(breaks)), 2)
    )
    ends, found = ctc_divide(pieces, labels, breaks, 0)
    assert found == pytest.approx(best, abs=1e-4)
    assert best == -np.inf or score(ends) == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize("text", [None, "hi"])
@pytest.mark.parametrize(
    ("sizes", "is_kept_whole"), [([9] * 8, True), ([20] * 3, True), ([60], False), ([60, 1, 1], False)]
)
def test_recordings_stay_whole_where_there_are_enough(sizes, is_kept_whole, text):
    records = [
        Record(f"{r}@{p}", f"{r}@{p}", "s", Path(), text, recording=str(r))
        for r, size in enumerate(sizes)
        for p in range(size)
    ]
    split_by_transcripts(records, 0)
    assert {record.split for record in records} == {"train", "validation", "test"}
    assert (len({(record.recording, record.split) for record in records}) == len(sizes)) == is_kept_whole
