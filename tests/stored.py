"""Reads back what the commands wrote."""

import json

import numpy as np
import pytest

from apgrpo_hf.dataset.reading import PreparedDataset


def read_json(path):
    return json.loads(path.read_text())


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def rows_of(folder):
    dataset = PreparedDataset.open(folder)
    return {row["id"]: row for name in dataset.splits for row in dataset.split(name)}


def assert_same_evidence(first, second):
    assert first.keys() == second.keys()
    for clip_id, row in first.items():
        np.testing.assert_allclose(row["ppg"], second[clip_id]["ppg"], atol=0.01)
        assert row["anchors"] == [pytest.approx(word, abs=1e-3) for word in second[clip_id]["anchors"]]
