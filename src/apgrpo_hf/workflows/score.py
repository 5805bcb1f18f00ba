"""Scores a user's candidate transcripts with a reward."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import read_json_lines
from apgrpo_hf.metrics.anchors import agreed_words
from apgrpo_hf.rewards import load_rewards

# Ten times what the longest clip can hold.
_MOST_CHARACTERS = 5000


def score_candidates(dataset_folder: Path, candidates: Path, reward_name: str) -> Iterator[dict[str, Any]]:
    """Yield each line again, with `reward`, the `parts` that sum to it, and the anchors that it lacks."""
    dataset = PreparedDataset.open(dataset_folder)
    dataset.evidence()
    splits = [dataset.split(name).remove_columns("audio") for name in dataset.splits]
    places = {clip_id: (clips, index) for clips in splits for index, clip_id in enumerate(clips["id"])}

    lines = []
    for number, line in read_json_lines(candidates):
        fields = {key.strip().lower(): value for key, value in line.items()}
        clip_id, text = fields.get("id"), fields.get("text")
        if clip_id is None or not isinstance(text, str):
            raise InputError(f'{candidates}, line {number}: needs an "id", and a "text" in quotes.')
        if len(text) > _MOST_CHARACTERS:
            raise InputError(
                f"{candidates}, line {number}: its text has {len(text)} characters, "
                f"and the limit is {_MOST_CHARACTERS}."
            )
        if str(clip_id) not in places:
            raise InputError(f"{candidates}, line {number}: {dataset_folder} has no clip {clip_id!r}.")
        lines.append((line, places[str(clip_id)], text))
    if not lines:
        raise InputError(f"{candidates} has no candidates.")

    (reward,) = load_rewards([reward_name], dataset)
    for line, (clips, index), text in lines:
        row = clips[index]
        (parts,) = reward.parts([text], **{name: [value] for name, value in row.items()})
        missed = reward.rule.missed(
            agreed_words(row["anchors"], row.get("other_anchors"), reward.rule.language), text
        )
        yield line | {"reward": sum(parts.values()), "parts": parts, "missed_anchors": missed}
