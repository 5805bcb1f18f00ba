"""Whether a transcript keeps the meaning of its reference, as a language inference model judges it."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
import regex

from apgrpo_hf.errors import InputError
from apgrpo_hf.metrics.loops import is_looping
from apgrpo_hf.metrics.normaliser import join_characters, paired_words
from apgrpo_hf.models.weights import load_model

DEFAULT_JUDGE = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
Pair = tuple[str, str]
"""A reference and a transcript."""
_PAIRS_AT_ONCE = 8
_SPACE_BETWEEN_LETTERS = regex.compile(r"(?<=\p{L}) (?=\p{L})")


def plain_verdict(reference: str, transcript: str) -> float | None:
    """For normalised texts that need no model, and on which models slip."""
    if _SPACE_BETWEEN_LETTERS.sub("", reference) == _SPACE_BETWEEN_LETTERS.sub("", transcript):
        return 1.0
    runs_on = len(transcript.split()) > 3 * len(reference.split()) + 10
    # The reference shows whether the speaker repeats, so a shorter loop can be told than from one text.
    adds_a_loop = is_looping(transcript, least_words=8) and not is_looping(reference, least_words=5)
    if not (reference and transcript) or runs_on or adds_a_loop:
        return 0.0
    return None


class Judge:
    """Meaning is kept if each text follows from the other: one way finds inventions, the other omissions."""

    def __init__(self, name: str = DEFAULT_JUDGE, language: str = "en", device: Any = "cpu") -> None:
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        if name == DEFAULT_JUDGE and language != "en":
            raise InputError(
                f"The default judge knows only English. Name an NLI model that knows {language!r}."
            )
        model = load_model(AutoModelForSequenceClassification, name, dtype="float32")
        labels = {label.lower(): int(index) for index, label in model.config.id2label.items()}
        if "entailment" not in labels:
            raise InputError(f"{name} cannot judge: it is no classifier with the label `entailment`.")
        self.name, self._language, self._entailment = name, language, labels["entailment"]
        self.model = model.requires_grad_(False).to(device).eval()
        self.tokenizer = AutoTokenizer.from_pretrained(name)

    def pair(self, reference: str, transcript: str, *, charge_gaps: bool = False) -> Pair:
        """Normalised as for WER, so that neither case nor punctuation decides."""
        said, written = paired_words(reference, transcript, self._language, gap="ph" if charge_gaps else None)
        return " ".join(said), " ".join(written)

    def __call__(
        self, references: Sequence[str], transcripts: Sequence[str], *, charge_gaps: bool = False
    ) -> np.ndarray:
        """For each transcript, the probability that it keeps the meaning."""
        texts = zip(references, transcripts, strict=True)
        pairs = [self.pair(*each, charge_gaps=charge_gaps) for each in texts]
        verdicts = {pair: plain_verdict(*pair) for pair in pairs}
        waiting = sorted((pair for pair in verdicts if verdicts[pair] is None), key=lambda pair: len(pair[0]))
        for batch in batched(waiting, _PAIRS_AT_ONCE, strict=False):
            logits = self.model(**self.inputs(batch).to(self.model.device)).logits
            verdicts.update(zip(batch, self.log_probabilities(logits).exp().tolist(), strict=True))
        return np.array([verdicts[pair] for pair in pairs], float)

    def inputs(self, pairs: Sequence[Pair]) -> Any:
        """Each pair one way, and then each the other way."""
        said, written = ([join_characters(text) for text in side] for side in zip(*pairs, strict=True))
        inputs = self.tokenizer(
            said + written, written + said, padding=True, return_tensors="pt", verbose=False
        )
        most = min(
            self.tokenizer.model_max_length, getattr(self.model.config, "max_position_embeddings", 10**6)
        )
        if (length := inputs["input_ids"].shape[1]) > most:
            raise InputError(
                f"A reference and its transcript have {length} tokens, and {self.name} reads {most}: "
                f"{max(said, key=len)[:60]}…"
            )
        return inputs

    def log_probabilities(self, logits: Any) -> Any:
        return logits.float().log_softmax(dim=-1)[:, self._entailment].view(2, -1).mean(dim=0)
