"""BERTScore's F1 (Zhang et al., 2020) against the transcript: a sentence-level reward, for ablations."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from apgrpo_hf.errors import InputError
from apgrpo_hf.metrics import normalise
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.models.weights import load_model
from apgrpo_hf.rewards.context import RewardContext
from apgrpo_hf.text.placeholder import between_placeholders


class BertScoreReward:
    __name__ = "bertscore"

    def __init__(
        self, context: RewardContext, *, model: str = "FacebookAI/roberta-large", layer: int = 17
    ) -> None:
        if layer > (layers := Checkpoint(model).config.get("num_hidden_layers", 0)):
            raise InputError(f"The reward 'bertscore' reads layer {layer}, and {model} has {layers}.")
        self._context, self._name, self._layer = context, model, layer

    def __call__(
        self, completions: Sequence[str], text: Sequence[str | None], **_: Any
    ) -> list[float | None]:
        """None for a clip without a transcript; 0 for an empty text."""
        vectors = self._embed({each for each in (*completions, *text) if each is not None})
        return [
            None if reference is None else _f1(vectors[completion], vectors[reference])
            for completion, reference in zip(completions, text, strict=True)
        ]

    def _embed(self, texts: set[str]) -> dict[str, Any]:
        """Each text's unit vectors, one a token, between those of the two boundary tokens."""
        tokenizer, model = self._parts
        ordered = sorted(texts)
        words = [
            normalise(" ph ".join(between_placeholders(each)), self._context.language) for each in ordered
        ]
        inputs = tokenizer(words, padding=True, return_tensors="pt", verbose=False).to(model.device)
        if (length := inputs["input_ids"].shape[1]) > tokenizer.model_max_length:
            raise InputError(
                f"A text has {length} tokens, and {self._name} reads {tokenizer.model_max_length}."
            )
        states = model(**inputs).last_hidden_state.float()
        states = states / states.norm(dim=-1, keepdim=True)
        return {
            each: row[mask.bool()]
            for each, row, mask in zip(ordered, states, inputs["attention_mask"], strict=True)
        }

    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        from transformers import AutoModel, AutoTokenizer

        model = load_model(AutoModel, self._name, unused=("pooler",), num_hidden_layers=self._layer)
        model.requires_grad_(False)
        return AutoTokenizer.from_pretrained(self._name), model.to(self._context.device).eval()


def _f1(candidate: Any, reference: Any) -> float:
    if min(len(candidate), len(reference)) <= 2:
        return 0.0
    likeness = candidate @ reference.T
    precision, recall = likeness[1:-1].amax(dim=1).mean(), likeness[:, 1:-1].amax(dim=0).mean()
    return float(2 * precision * recall / (precision + recall))
