"""A list of names and set phrases: reading it, decoding with it, and where it goes."""

import numpy as np
import pytest
import tiny
import tiny_ctc
from stored import read_json, read_lines
from test_adapt import recordings

from apgrpo_hf import Recogniser, adapt, load_policy
from apgrpo_hf.errors import InputError
from apgrpo_hf.inference.biasing import Biasing
from apgrpo_hf.inference.predicting import Prediction
from apgrpo_hf.policies.completions import Word
from apgrpo_hf.spelling.phrases import read_phrases


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Zoë\nAnn Lee\nBo\n", "utf-8"),
        ("\r\n# Family\r\n Zoë \r\n\r\nAnn  Lee\r\nBo\r\nBo", "utf-16"),
        ("- Zoë\n• Ann Lee.\n3. Bo", "cp1252"),
        ('Zoë;;\n"Ann Lee"\tBo,\n', "utf-8-sig"),
        ("Zoë, Ann Lee, Bo", "utf-8"),
    ],
)
def test_a_list_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "list.txt").write_bytes(text.encode(encoding))
    assert read_phrases(tmp_path / "list.txt") == ["Zoë", "Ann Lee", "Bo"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("word " * 21, "over 20 words"),
        ("{\\rtf1 Ann}", "RTF"),
        ("\n".join(map("n{}".format, range(5001))), "5000"),
    ],
    ids=["a paragraph", "RTF", "too many"],
)
def test_a_bad_list_is_refused_by_name(apgrpo, listener, tmp_path, no_weights, text, cause):
    (tmp_path / "list.txt").write_text(text)
    error = apgrpo("transcribe", listener, "any.wav", "--phrases", tmp_path / "list.txt", status=2).err
    assert "list.txt" in error and cause in error


def test_a_phrase_wins_where_the_sound_nearly_bears_it_out_and_nowhere_else(biased, listener):
    clip, _ = tiny_ctc.utterance(0, ["open", "water", "red"])
    assert Recogniser(biased)(clip) == "red red red"
    (segment,) = Recogniser(biased, phrases=["Open Water", "the kettle"]).segments(clip)
    assert segment.text == "Open Water red" == " ".join(word.text for word in segment.words)
    assert (np.diff([time for word in segment.words for time in (word.start, word.end)]) >= 0).all()
    assert Recogniser(listener, phrases=["reed", "later", "Ωμέγα"])(clip) == "open water red"


@pytest.mark.parametrize(
    ("heard", "phrases", "wanted"),
    [
        ("“Shiv on, come here.”", ["siobhan"], "“Siobhan, come here.”"),
        ("call Anne and Bow.", ["Ann", "Bo"], "call Ann and Bo."),
        ("call Ann", ["Ann", "Anna"], "call Ann"),
        ("call Ann Lea", ["Ann", "Ann Lee"], "call Ann Lee"),
        ("call <ph>", ["phil"], "call <ph>"),
        ("", ["Ann"], ""),
    ],
)
def test_what_a_phrase_replaces_where_the_model_would_bear_it(whisper, monkeypatch, heard, phrases, wanted):
    def likelihoods(self, clip, texts):
        """A model that hears these rivals nearly as well as its own words, and no others."""
        rivals = {
            "Siobhan": "Shiv on",
            "Anna": "Ann",
            "Ann and": "Anne and",
            "Bo.": "Bow.",
            "Lee": "Lea",
            "phil": "<ph>",
        }
        return [
            0
            if text == heard
            else -1
            if any(text.replace(*pair) == heard for pair in rivals.items())
            else -99
            for text in texts
        ]

    monkeypatch.setattr(Biasing, "_log_likelihoods", likelihoods)
    words = [Word(word, 0.5) for word in heard.split()]
    assert (
        Biasing(load_policy(whisper), phrases)(tiny.sound(0), Prediction(heard, False, words)).text == wanted
    )


def test_rival_texts_are_scored_as_each_would_be_alone(whisper):
    policy, clip, texts = load_policy(whisper), tiny.sound(0), ["call ann", "call anna now", "tall ann"]
    with policy.hearing_once():
        together = Biasing(policy, ["ann"])._log_likelihoods(clip, texts)
    alone = [policy([clip], policy.completions_of([text])).log_probs.sum().item() for text in texts]
    assert together == pytest.approx(alone, rel=1e-4)


def test_the_list_travels_with_the_run_and_is_never_pushed(apgrpo, biased, tmp_path):
    folder = recordings(tmp_path / "in", 20, 12)
    (folder / "Phrases.TXT").write_text("open water\nZebedee")
    options = {"model": biased, "anchor_model": biased, "max_steps": 1, "learning_rate": 1e-6, "tempo": 1}
    result = adapt(folder, run := tmp_path / "run", **options)
    assert result.metrics["phrases"] == result.metrics["baseline"]["phrases"] == 2
    assert read_json(run / "dataset/apgrpo.json")["problems"] == {}
    apgrpo("export", run, tmp_path / "plain")
    clip, _ = tiny_ctc.utterance(0, ["open", "water"])
    assert Recogniser(run)(clip) == Recogniser(tmp_path / "plain")(clip) == "open water"
    assert Recogniser(run, phrases=[])(clip) == "red red"
    for model in (run, tmp_path / "plain"):
        assert "phrases" not in apgrpo("push", model, "me/a", "--dry-run", "--base-model=acme/b").out.lower()
        assert "Zebedee" not in (model / "run.json").read_text()
    assert "Zebedee" not in (run / "README.md").read_text()

    for name, flags in (("with", []), ("without", ["--no-phrases"])):
        apgrpo("evaluate", biased, folder, tmp_path / name, *flags)
        texts = " ".join(row["prediction"] for row in read_lines(tmp_path / name / "predictions.jsonl"))
        assert ("open water" in texts) == (name == "with")

    (run / "phrases.txt").write_text("typed into the run")
    with pytest.raises(InputError, match="both edited"):
        adapt(folder, run, overwrite=True, **options)
    (folder / "Phrases.TXT").unlink()
    adapt(folder, run, overwrite=True, **options)
    assert (run / "phrases.txt").read_text() == "typed into the run"
