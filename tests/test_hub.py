import json
import re
from pathlib import Path
from threading import Thread

import pytest
import soundfile
import tiny
import trees
from huggingface_hub import ModelCard, constants, hf_api
from huggingface_hub.utils import httpx
from loopback_hub import TOKEN, Hub
from stored import read_json
from transformers import pipeline

from apgrpo_hf import train
from apgrpo_hf.cli import main

BASE, REPO = "acme/tiny-whisper", "ann/adapter"
SENT = {
    "README.md",
    "adapter_config.json",
    "adapter_model.safetensors",
    "preprocessor_config.json",
    "run.json",
}


@pytest.fixture
def hub(whisper, tmp_path, monkeypatch):
    server = Hub()
    files = {path.name: path.read_bytes() for path in Path(whisper).iterdir()}
    server.add(BASE, files | {"README.md": b"---\nlicense: apache-2.0\n---\n"})
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(hf_api.api, "endpoint", server.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setattr("datasets.config.HF_ENDPOINT", server.url)
    monkeypatch.setattr("datasets.config.USE_PARQUET_EXPORT", False)
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr("transformers.utils.hub._hf_api", None)
    send = httpx.Client.send

    def send_only_to_the_stand_in(client, request, **options):
        if not str(request.url).startswith(server.url):
            pytest.fail(f"A request for {request.url} would have left the test.")
        return send(client, request, **options)

    monkeypatch.setattr(httpx.Client, "send", send_only_to_the_stand_in)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="module")
def run(whisper, models, tmp_path_factory):
    """What `adapt` leaves, with a speaker's name and words in it, and weights that were really trained."""
    root = tmp_path_factory.mktemp("secret-folder")
    folder = tiny.make_folder(root / "in", 16, transcribed=6)
    (folder / "metadata.csv").write_text(
        "file_name,speaker\n" + "".join(f"clip{i:02}.wav,Zelda\n" for i in range(16))
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("apgrpo_hf.training.selection.Selection.best", property(lambda self: self.history[-1]))
        patch.setattr(
            "apgrpo_hf.training.config.SpeechGRPOConfig._require_positive",
            lambda self, *names: setattr(self, "learning_rate", 0.1),
        )
        assert (
            main(["adapt", str(folder), str(root / "run"), "--model", whisper, *models, "--max-steps", "2"])
            == 0
        )
    return root / "run"


@pytest.fixture
def recording(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("recording.wav", tiny.sound(3, 2), 16_000)
    return "recording.wav"


def test_an_adapter_goes_up_in_private_and_comes_back_the_same(apgrpo, hub, run, whisper, recording, capsys):
    listing = apgrpo("push", run, REPO, "--base-model", BASE, "--dry-run").out
    assert {line.split("\t")[0] for line in listing.splitlines()[1:]} == SENT
    assert {method for method, _ in hub.requests} <= {"GET", "HEAD"}

    apgrpo("push", run, REPO, "--base-model", BASE)
    repo = hub.repos["model", REPO]
    assert repo["private"] and set(repo["files"]) == SENT
    for secret in ("Zelda", "clip0", "kettle", "boiling", "secret-folder", str(run.parents[1])):
        assert not any(secret.encode() in content for content in repo["files"].values())
    text = apgrpo("transcribe", run, recording).out
    assert apgrpo("transcribe", REPO, recording).out == text != apgrpo("transcribe", whisper, recording).out

    card = ModelCard(repo["files"]["README.md"].decode())
    assert card.data.base_model == BASE and "apache-2.0" in card.text and "not a medical device" in card.text
    wer = next(result.metric_value for result in card.data.eval_results if result.metric_type == "wer")
    assert wer == round(read_json(run / "metrics.json")["wer"], 4)
    exec(re.search(r"```python\n(.*?)```", card.text, re.DOTALL)[1], {})
    assert capsys.readouterr().out.strip().startswith(text.strip())


def test_export_gives_a_plain_checkpoint(apgrpo, run, recording, tmp_path):
    apgrpo("export", run, tmp_path / "plain")
    text = apgrpo("transcribe", run, recording).out
    assert apgrpo("transcribe", tmp_path / "plain", recording).out == text
    recognise = pipeline("automatic-speech-recognition", str(tmp_path / "plain"))
    result = recognise(
        soundfile.read(recording, dtype="float32")[0], generate_kwargs={"num_beams": 1, "max_new_tokens": 40}
    )
    assert result["text"].strip().startswith(text.strip())
    direct = pipeline("automatic-speech-recognition", str(run))
    options = {"num_beams": 1, "max_new_tokens": 40, "language": "en"}
    assert direct(soundfile.read(recording, dtype="float32")[0], generate_kwargs=options) == result
    assert "not empty" in apgrpo("export", run, tmp_path / "plain", status=2).err


def test_a_public_repository_is_used_only_when_asked(apgrpo, hub, run):
    repo = hub.add(REPO)
    assert "is public" in apgrpo("push", run, REPO, "--base-model", BASE, status=2).err
    assert not repo["files"] and not hub.blobs
    for name in (REPO, "ann/new"):
        apgrpo("push", run, name, "--base-model", BASE, "--public")
    assert set(repo["files"]) == SENT and not hub.repos["model", "ann/new"]["private"]


def test_a_local_base_or_another_adapters_figures_are_refused(apgrpo, hub, run, whisper, tmp_path):
    assert "--base-model" in apgrpo("push", run, REPO, status=2).err
    apgrpo("evaluate", whisper, run / "dataset", tmp_path / "other")
    assert (
        "other weights"
        in apgrpo("push", run, REPO, "--base-model", BASE, "--evaluation", tmp_path / "other", status=2).err
    )


@pytest.fixture
def pushing(prepared, tmp_path):
    keys = {
        "model_name_or_path": BASE,
        "dataset_name": prepared,
        "output_dir": tmp_path / "run",
        "max_steps": 1,
    }
    keys |= {"push_to_hub": True, "hub_model_id": REPO}
    return ["--config", "whisper-tiny/sft", *(f"--{key}={value}" for key, value in keys.items())]


def test_push_to_hub_sends_the_same_files_and_stores_no_token(hub, pushing, tmp_path, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    assert train.main([*pushing, "--hub_token", TOKEN]) == 0
    repo = hub.repos["model", REPO]
    assert repo["private"] and set(repo["files"]) == SENT
    assert not any(
        TOKEN.encode() in path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()
    )


@pytest.mark.parametrize(
    ("token", "cause"), [("", "needs a Hugging Face token"), ("hf_wrong", "(401): the Hub refused the token")]
)
def test_a_missing_or_wrong_token_is_found_before_training(
    hub, pushing, tmp_path, monkeypatch, capsys, token, cause
):
    monkeypatch.setenv("HF_TOKEN", token)
    assert train.main(pushing) == 2
    assert cause in capsys.readouterr().err and not list(tmp_path.glob("run/*"))


@pytest.mark.parametrize(("exists", "cause"), [(False, "logged in as ann"), (True, "Only its owner")])
def test_anothers_repository_is_found_before_training(hub, pushing, tmp_path, capsys, exists, cause):
    if exists:
        hub.add("your-name/adapter", private=True)
    assert train.main([*pushing, "--hub_model_id=your-name/adapter"]) == 2
    assert cause in capsys.readouterr().err and not list(tmp_path.glob("run/*"))


@pytest.mark.parametrize("status", [401, 500])
def test_a_failed_push_loses_nothing(apgrpo, hub, pushing, tmp_path, capsys, monkeypatch, status):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    hub.commit_status = status
    assert train.main(pushing) == 2
    error = capsys.readouterr().err
    assert f"({status})" in error and "The model is safe" in error and not hub.repos["model", REPO]["files"]
    hub.commit_status = 200
    apgrpo("push", tmp_path / "run", REPO)
    assert set(hub.repos["model", REPO]["files"]) == SENT


def test_datasets_and_metrics(apgrpo, hub, prepared, tmp_path):
    stale = hub.add(
        "ann/data", {"data/train-00007.parquet": b"old", "notes.txt": b"mine"}, "dataset", private=True
    )
    apgrpo("push", prepared, "ann/data")
    shards = {f"data/{split}-00000.parquet" for split in ("train", "validation", "test")}
    assert set(stale["files"]) == {"README.md", "apgrpo.json", "notes.txt", *shards}
    assert json.loads(stale["files"]["apgrpo.json"])["evidence"]["ctc_model"] == "a local model"

    apgrpo("prepare", "chat", trees.pitt(tmp_path / "pitt"), tmp_path / "licensed", "--no-evidence")
    assert (
        "may not be passed on" in apgrpo("push", tmp_path / "licensed", "ann/pitt", "--public", status=2).err
    )
    apgrpo("push", "sap_wer", "ann/sap_wer")
    assert set(hub.repos) == {("model", BASE), ("dataset", "ann/data"), ("space", "ann/sap_wer")}
    space = hub.repos["space", "ann/sap_wer"]
    assert (
        space["private"] and b"sdk: static" in space["files"]["README.md"] and "index.html" in space["files"]
    )
