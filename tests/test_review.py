"""`apgrpo review`: in a real browser, and its saving without one."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import numpy as np
import pytest
import soundfile
import tiny_ctc
from playwright.sync_api import expect, sync_playwright
from stored import read_json
from test_adapt import recordings

from apgrpo_hf import adapt, prepare
from apgrpo_hf.audio.pauses import cut_at_pauses
from apgrpo_hf.corpora import folder as folders
from apgrpo_hf.corpora.files import piece_file
from apgrpo_hf.corpora.records import Problems
from apgrpo_hf.corpora.splits import shuffled
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.errors import InputError
from apgrpo_hf.inference.predicting import Prediction
from apgrpo_hf.policies.completions import Word
from apgrpo_hf.review.page import SLIP_SECONDS
from apgrpo_hf.review.sentences import SENTENCES
from apgrpo_hf.review.studio import Studio
from apgrpo_hf.review.worklist import Worklist
from apgrpo_hf.spelling import espeak

BROWSER = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
# The server may listen, but any connection or look-up of its own is noted and stopped.
SERVER = """
import sys
def note(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print(event, arguments, file=open(sys.argv[1], "a"), flush=True)
        raise OSError("Refused by the test.")
sys.addaudithook(note)
from apgrpo_hf.cli import main
sys.exit(main(sys.argv[2:]))
"""


@contextmanager
def served(folder, model, scratch):
    """It ends with a kill."""
    command = [sys.executable, "-c", SERVER, scratch / "contacts", "review", folder, "--model", model]
    environment = os.environ | {"TMPDIR": str(scratch), "GRADIO_ANALYTICS_ENABLED": "True"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment, cwd=scratch) as server:
        try:
            yield re.search(r"http\S+", server.stdout.readline())[0]
        finally:
            server.kill()


@contextmanager
def browsing(microphone, outside):
    flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    flags += [
        f"--use-file-for-fake-audio-capture={microphone}",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        # Past the page's own policy, so that a request which that would stop is seen too.
        page = playwright.chromium.launch(executable_path=BROWSER, args=flags).new_page(bypass_csp=True)
        page.route(
            lambda url: urlsplit(url).hostname != "127.0.0.1",
            lambda route: outside.append(route.request.url) or route.abort(),
        )
        expect.set_options(timeout=60_000)
        yield page


def press(page, name, role="button"):
    """With the keyboard alone."""
    target = page.get_by_role(role, name=name, exact=True)
    expect(target).to_be_visible()
    assert target.bounding_box()["height"] >= 56
    for _ in range(30):
        if target.evaluate("element => element === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    return pytest.fail(f"Tab never reaches {name}.")


def speak(page):
    press(page, "Start recording")
    expect(page.get_by_role("button", name="Stop recording")).to_be_visible()
    time.sleep(2.5)
    press(page, "Stop recording")


def texts_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_text().strip() for path in folder.rglob("*.txt")}


@pytest.mark.skipif(not BROWSER and not os.environ.get("CI"), reason="needs Chromium")
def test_a_correction_and_a_recording_survive_a_kill_and_are_trained_on(listener, tmp_path):
    folder, scratch, outside = recordings(tmp_path / "in", 16, 0), tmp_path / "scratch", []
    scratch.mkdir()
    (folder / "phrases.txt").write_text("<b>red</b> {{open}} ${water}\n")
    soundfile.write(tmp_path / "microphone.wav", tiny_ctc.utterance(99, ["water"] * 8)[0], 16_000)
    run = adapt(folder, tmp_path / "first", model=listener, anchor_model=listener, max_steps=1).model
    with browsing(tmp_path / "microphone.wav", outside) as page:
        with served(folder, run, scratch) as address:
            page.goto(address)
            box = page.get_by_label("What is said")
            expect(box).to_have_value(re.compile("red|water|open"))
            first = page.locator("#clip p").inner_text()
            assert (
                page.locator("#clip audio").evaluate("audio => audio.play().then(() => audio.duration)") > 2
            )
            time.sleep(SLIP_SECONDS)
            box.fill("open the red water")
            box.press("Enter")
            expect(page.get_by_role("heading", name="1 of 20 transcripts")).to_be_visible()
            skipped = page.locator("#clip p").inner_text()
            time.sleep(SLIP_SECONDS)
            press(page, "Skip")
            expect(page.get_by_text("Skipped.")).to_be_visible()

            press(page, "Try", "tab")
            speak(page)
            expect(page.locator(".words:visible")).to_have_text([re.compile("water")] * 2)

            press(page, "Record", "tab")
            expect(page.locator(".words:visible")).to_have_text("<b>red</b> {{open}} ${water}")
            press(page, "Another")
            expect(page.locator(".words:visible")).to_have_text(SENTENCES[0])
            speak(page)
            expect(page.locator("#take audio")).to_be_attached()
            press(page, "Keep")
            expect(page.get_by_text("Kept as 0001.flac")).to_be_visible()
            assert "water" not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")

            root = address.partition("/?")[0]
            with httpx.Client(trust_env=False, follow_redirects=True) as client:
                assert client.get(root).status_code == client.get(f"{root}/config?key=x").status_code == 403
                assert client.get(address).status_code == 200
                assert client.get(f"{root}/gradio_api/file={folder}/0.wav").status_code == 404
                assert client.post(f"{root}/gradio_api/upload", files={"files": b"x"}).status_code == 404
        with served(folder, run, scratch) as address:
            page.goto(address)
            expect(page.get_by_role("heading", name="2 of 20 transcripts")).to_be_visible()
            assert page.locator("#clip p").inner_text() not in (first, skipped)
    assert outside == [] and [path for path in scratch.rglob("*") if path.is_file()] == []
    saved = texts_in(folder)
    assert saved.keys() == {f"{first}.txt", "recorded/0001.txt", "phrases.txt"}
    assert (saved[f"{first}.txt"], saved["recorded/0001.txt"]) == ("open the red water", SENTENCES[0])

    (folder / "phrases.txt").unlink()
    # Slowly enough for the tiny model to have a frame for each letter of the sentence.
    result = adapt(folder, tmp_path / "second", model=listener, anchor_model=listener, max_steps=1, tempo=0.5)
    rows = [row for split in PreparedDataset.open(result.model / "dataset").splits.values() for row in split]
    typed = {row["text"]: row["fingerprints"][0] for row in rows if row["text"]}
    assert typed.keys() == {"open the red water", SENTENCES[0]}
    assert set(typed.values()) <= set(read_json(result.model / "seen_takes.json"))
    assert read_json(result.model / "run.json")["stages"][-1]["data"]["training_clips"] == 2


def worklist(folder, hear=None):
    return Worklist(folder, folders.read(folder, Problems()), "en", hear)


def test_the_hardest_clips_come_first_and_adapt_tests_on_the_random_ones_alone(tmp_path):
    folder = recordings(tmp_path / "in", 48, 0)
    # The longer a clip, the more this model doubts.
    clips = worklist(folder, lambda clip: Prediction("red", False, [Word("red", 1e4 / len(clip))]))
    while clips.hear_ahead():
        pass
    for _ in range(9):
        clips.save(clips.next().id, "red")
    at_random = shuffled(map(str, range(48)), 0)[:3]
    lengths = {
        path.stem: soundfile.info(path).frames for path in folder.glob("*.wav") if path.stem not in at_random
    }
    assert sorted(lengths[name] for name in clips.typed - set(at_random)) == sorted(lengths.values())[-6:]
    splits = prepare("folder", folder, tmp_path / "dataset", evidence=False, protocol="few-held-out")
    assert set(splits["test"]["id"]) == set(at_random) < clips.typed


def prepared_rows(folder):
    splits = prepare("folder", folder, folder.with_name("dataset"), evidence=False, overwrite=True)
    return {row["id"]: row | {"split": name} for name, split in splits.items() for row in split}


@pytest.mark.parametrize("table", [None, "file_name,start,end,text\nmemo.wav,1.5,9,\nmemo.wav,10,55,\n"])
def test_a_long_recordings_pieces_are_offered_one_by_one_and_each_keeps_its_text(tmp_path, table):
    (folder := tmp_path / "in").mkdir()
    soundfile.write(
        folder / "memo.wav", np.concatenate([tiny_ctc.utterance(i)[0] for i in range(45)]), 16_000
    )
    if table:
        (folder / "metadata.csv").write_text(table)
    before, clips, typed = prepared_rows(folder), worklist(folder), {}
    assert len(clips) == len(before) > 2
    for text in ("red one", "red two"):
        item = clips.next()
        assert item.flac == before[item.id]["audio"]["bytes"]
        clips.save(item.id, typed.setdefault(item.id, text))
    assert {name: row["text"] for name, row in prepared_rows(folder).items()} == dict.fromkeys(before) | typed
    assert not any("skipped" in each for each in read_json(tmp_path / "dataset/apgrpo.json")["problems"])
    assert (len(worklist(folder).typed), len(worklist(folder))) == (2, len(before) - 2)


def test_a_draft_that_is_accepted_as_it_is_becomes_a_transcript(apgrpo, listener, tmp_path):
    folder = recordings(tmp_path / "in", 2, 0)
    apgrpo("transcribe", listener, *folder.glob("*.wav"), "--output-dir", folder)
    item = (clips := worklist(folder)).next()
    clips.save(item.id, item.text_file.read_text())
    assert [name for name, row in prepared_rows(folder).items() if row["text"]] == [item.id]


def test_no_answer_is_saved_that_adapt_would_refuse_and_none_replaces_anothers_unasked(tmp_path):
    item = (clips := worklist(recordings(tmp_path / "in", 2, 0))).next()
    for text in (" ", "NA", "...", "red […] water", '{"text": "red"}'):
        with pytest.raises(InputError):
            clips.save(item.id, text)
    assert not item.text_file.exists()
    item.text_file.write_text("typed meanwhile")
    with pytest.raises(InputError, match="typed meanwhile"):
        clips.save(item.id, "red")
    clips.save(item.id, "red")
    assert (item.text_file.read_text(), len(clips.typed)) == ("red\n", 1)


def test_files_that_adapt_would_skip_are_not_offered(tmp_path):
    folder = recordings(tmp_path / "in", 1, 0)
    soundfile.write(folder / "muted.wav", np.zeros(16_000), 16_000)
    (folder / "broken.wav").write_bytes(b"RIFF")
    clips = worklist(folder)
    clips.save(clips.next().id, "red")
    assert clips.next() is None and list(texts_in(folder)) == ["0.txt"]


@pytest.mark.parametrize("by", ["folders", "column"])
def test_a_new_recording_joins_training_where_the_folder_gives_splits(tmp_path, by):
    if by == "folders":
        folder = tiny_ctc.make_folder(tmp_path / "in")
    else:
        folder = recordings(tmp_path / "in", 2, 2)
        (folder / "metadata.csv").write_text("file_name,split\n0.wav,train\n1.wav,test\n")
    before = {name: row["split"] for name, row in prepared_rows(folder).items()}
    studio = Studio(folder, folders.read(folder, Problems()), [], "en")
    for seed in (98, 99):
        studio.keep(studio.prompt(), tiny_ctc.utterance(seed, ["open"] * (seed - 91))[0])
    after = prepared_rows(folder)
    assert {name: after.pop(name)["split"] for name in before} == before
    assert sorted((row["text"], row["split"]) for row in after.values()) == [
        (each, "train") for each in SENTENCES[:2]
    ]


def test_the_sentences_hold_each_sound_of_english_several_times():
    sounds = [phone for sentence in SENTENCES for phone in espeak.phones(sentence, "en")]
    wanted = [
        *"pbtdkɡfvθðszʃʒhmnŋlɹwjɪɛæʌʊəɚ",
        "tʃ",
        "dʒ",
        "iː",
        "uː",
        "ɑː",
        "ɔː",
        "ɜː",
        "eɪ",
        "aɪ",
        "ɔɪ",
        "aʊ",
        "oʊ",
    ]
    assert {sound for sound in wanted if sounds.count(sound) < 3} == set()


def test_a_recording_is_cut_where_it_always_was():
    """The files of its pieces' transcripts are named by these places."""
    recording = np.random.default_rng(0).uniform(-0.5, 0.5, 50 * 16_000).astype(np.float32)
    for start, level in ((5, 0), (12, 0.1), (17, 0.2), (23, 0.2), (30, 0.1), (47, 0)):
        recording[start * 16_000 : start * 16_000 + 4800] *= level
    assert [piece_file(Path("memo.m4a"), start).name for start, _ in cut_at_pauses([recording])] == [
        "memo@00000000.txt",
        "memo@00012150.txt",
        "memo@00030160.txt",
    ]
