"""What released versions stored must open whole. `released/v1` was written by commit 38a14e6."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file
from stored import assert_same_evidence, read_json, rows_of

from apgrpo_hf import SpeechGRPOTrainer, load_policy, load_rewards, train
from apgrpo_hf.dataset.reading import PreparedDataset, waveform
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.models.run import Run
from apgrpo_hf.policies.text_lm.codebook import Codebook

V1 = Path(__file__).parent / "released/v1"
EXPECTED = read_json(V1 / "expected.json")
MODELS = ["--anchor-model", "tiny/whisper", "--ctc-model", "tiny/letters"]


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(V1, tmp_path / "v1"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "v1/hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def test_a_dataset_has_every_cell_and_its_rewards():
    dataset, rows = PreparedDataset.open("dataset"), list(rows_of("dataset").values())
    for name, clips in dataset.splits.items():
        assert clips.to_list() == pq.read_table(f"dataset/data/{name}-00000.parquet").to_pylist()
    assert len(rows) == 12 and dataset.evidence().id == rows[0]["evidence_id"]
    # The default's likelihood went by frames, of which these short clips have 29 for their 0.6 s.
    for name, tolerance in (("published", 1e-4), ("default", 0.03)):
        (reward,) = load_rewards([name], "dataset", {name: {"confidence": 0}})
        found = [reward([row["text"] or ""], **{k: [v] for k, v in row.items()})[0] for row in rows]
        assert found == pytest.approx(EXPECTED["rewards"][name], rel=tolerance)


def test_a_codebook_gives_the_tokens_that_it_gave():
    codebook = Codebook.load("codebook")
    for row in rows_of("dataset").values():
        assert codebook.tokens(waveform(row), torch.device("cpu")).tolist() == row["audio_tokens"]
        assert codebook.id == row["codebook_id"]


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_a_run_writes_and_scores_as_it_did(apgrpo, name):
    policy, clips = load_policy(name), [waveform(row) for row in list(rows_of("dataset").values())[:2]]
    scores = policy(clips, policy.completions_of(["red kettle", "open <ph>"])).log_probs.sum(dim=-1)[:, 0]
    assert policy.texts(policy.greedy(clips)) == EXPECTED["models"][name]["texts"]
    assert scores.tolist() == pytest.approx(EXPECTED["models"][name]["scores"], abs=1e-2)
    assert policy.lineage.seen_takes == set(read_json(Path(name, "seen_takes.json"))) != set()
    if name != "stopped":
        assert Run.read(Checkpoint(name)).as_stored() == read_json(Path(name, "run.json"))
        apgrpo("evaluate", name, "dataset", "result")
        assert "run.json" in apgrpo("push", name, "ann/model", "--dry-run").out


def test_a_stopped_run_ends_as_the_unbroken_one_did(monkeypatch):
    steps, make_inputs = [], SpeechGRPOTrainer._make_inputs
    monkeypatch.setattr(
        SpeechGRPOTrainer,
        "_make_inputs",
        lambda self, batches: steps.append(self.state.global_step) or make_inputs(self, batches),
    )
    assert train.main(["--config", "stopped.yaml"]) == 0 and steps == [2, 3]
    ours, theirs = (
        load_file("stopped/checkpoint-4/adapter_model.safetensors"),
        load_file("unbroken.safetensors"),
    )
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)
    assert [stage["method"] for stage in read_json(Path("stopped/run.json"))["stages"]] == ["sft", "grpo"]


def test_its_evidence_is_reused_and_its_folders_can_be_overwritten(apgrpo):
    before = rows_of("dataset")
    for folder in ("dataset", "sft", "adapted"):
        Path(folder, "notes.txt").write_text("mine")
    assert (
        "Reusing the evidence of 12"
        in apgrpo("prepare", "folder", "recordings", "dataset", *MODELS, "--overwrite").err
    )
    assert_same_evidence(before, rows_of("dataset"))
    assert train.main(["--config", "sft.yaml", "--overwrite_output_dir", "--max_steps=1"]) == 0
    assert [path.name for path in Path("sft").glob("checkpoint-*")] == ["checkpoint-1"]
    apgrpo("compare", "adapted")
    apgrpo("adapt", "recordings", "adapted", "--model=tiny/whisper", *MODELS, "--max-steps=1", "--overwrite")
    assert all(Path(folder, "notes.txt").exists() for folder in ("dataset", "sft", "adapted"))


def test_a_stopped_adapt_goes_on(apgrpo):
    for name in ("run.json", "metrics.json", "predictions.jsonl", "report.html"):
        Path("adapted", name).unlink()
    Path("adapted/.adapt-unfinished").touch()
    command = ["adapt", "recordings", "adapted", "--model=tiny/whisper", *MODELS, "--max-steps=2"]
    apgrpo(*command)
    assert "not empty" in apgrpo(*command, status=2).err
