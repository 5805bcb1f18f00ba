"""`adapt` again, after new recordings or corrections."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_adapt import recordings

from apgrpo_hf import adapt
from apgrpo_hf.corpora.records import Clip, Record
from apgrpo_hf.corpora.splits import Place, keep_places, shuffled, split_sparingly
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.models.run import weights_digest


def placed(count, typed, earlier):
    records = [
        Record(name, name, "a", Path(name), "text" if name in typed else None)
        for name in map(str, range(count))
    ]
    split_sparingly(records, 0)
    keep_places([Clip(record, record.id, 1, 0, (record.id,)) for record in records], earlier, 0)
    return {record.id: Place(record.split, record.text is not None) for record in records}


@given(
    st.lists(
        st.tuples(st.integers(0, 40), st.sets(st.integers(0, 150).map(str), max_size=40)),
        min_size=2,
        max_size=4,
    )
)
def test_no_clip_moves_because_of_others_and_there_is_always_a_test(months):
    count, typed, earlier = 14, set(), {}
    for added, more in months:
        count, typed = count + added, typed | more
        now = placed(count, typed, earlier)
        assert all(
            now[name] == place for name, place in earlier.items() if place.has_text == now[name].has_text
        )
        assert {place.split for place in now.values()} == {"train", "validation", "test"}
        assert Place("test", True) in now.values() or not any(place.has_text for place in now.values())
        earlier = now


def test_transcripts_typed_in_the_pages_order_test_on_clips_that_the_first_model_never_heard():
    order, first = shuffled(map(str, range(200)), 0), placed(200, set(), {})
    second = placed(200, set(order[:20]), first)
    tested = [name for name, place in second.items() if place == Place("test", True)]
    assert len(tested) == 7 and all(first[name].split != "train" for name in tested)
    assert list(placed(200, set(order[:60]), second).values()).count(Place("test", True)) == 10


def splits_of(run):
    splits = PreparedDataset.open(run / "dataset").splits
    return {name: split for split, clips in splits.items() for name in clips["id"]}


def test_the_last_model_stays_unless_the_new_one_is_as_good(biased, tmp_path, caplog):
    caplog.set_level("INFO", "apgrpo_hf")
    later, folder, run = recordings(tmp_path / "later", 36, 36), tmp_path / "in", tmp_path / "run"
    shutil.copytree(later, folder, ignore=shutil.ignore_patterns("2[4-9].*", "3?.*"))

    def again(**options):
        options = {"learning_rate": 0.01, "spec_augment": False, "tempo": 1, "max_steps": 30} | options
        return adapt(folder, run, model=biased, anchor_model=biased, overwrite=True, **options)

    again()
    first, splits = weights_digest(run), splits_of(run)
    shutil.copytree(later, folder, dirs_exist_ok=True)
    for _ in range(2):
        result = again(max_steps=1, learning_rate=1e-6)
        assert weights_digest(run) == first == result.metrics["adapter_digest"]
        assert any("the last model stays" in line for line in result.findings)
    assert result.metrics["wer"] < 0.25 and result.metrics["seen_clips"] == 0
    assert "Reusing the evidence of 24 of 36" in caplog.text
    assert splits.items() <= splits_of(run).items()

    result = again(max_steps=60)
    assert any("the new one takes its place" in line for line in result.findings)
    assert weights_digest(run / "previous") == first != weights_digest(run)

    # With nothing new, whoever overwrites is trying other settings, and gets what they give.
    assert again(max_steps=1, learning_rate=1e-6).metrics["wer"] > 0.5


@pytest.mark.parametrize("is_same_speaker", [True, False])
def test_without_a_fair_test_the_new_model_is_used(listener, tmp_path, is_same_speaker):
    later, folder, run = recordings(tmp_path / "later", 28, 0), tmp_path / "in", tmp_path / "run"
    shutil.copytree(later, folder, ignore=shutil.ignore_patterns("1[4-9].*", "2?.*"))
    options = {"model": listener, "anchor_model": listener, "max_steps": 1, "overwrite": True}
    first = weights_digest(adapt(folder, run, **options).model)
    for path in () if is_same_speaker else folder.iterdir():
        (later / path.name).unlink()
    findings = " ".join(adapt(later, run, **options).findings)
    assert ("could not be compared" in findings) == is_same_speaker
    assert weights_digest(run / "previous") == (first if is_same_speaker else None)
