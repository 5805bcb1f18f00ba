"""Which models `adapt` uses: the one that learns, and those that make its evidence."""

import logging
from collections.abc import Callable, Sequence

from apgrpo_hf.audio import decoding
from apgrpo_hf.corpora.records import Clip
from apgrpo_hf.hardware.defaults import PARAKEET, defaults
from apgrpo_hf.planning.audition import Audition, Sample, audition, best_of, clips_to_try
from apgrpo_hf.policies.abilities import HearsFrames
from apgrpo_hf.policies.loading import PolicySource
from apgrpo_hf.policies.shortcuts import width

_WHISPER_SMALL_WIDTH, _LARGE_WIDTH = 768, 1024

logger = logging.getLogger(__name__)


class Casting:
    """Making one checks the candidates, and loads none. `choose` then picks the `winner`."""

    winner: Audition

    def __init__(self, model: str | None, anchor_models: Sequence[str], language: str, seed: int) -> None:
        self._downloads = defaults().downloads(language)
        self.candidates = {
            name: PolicySource(name, language) for name in ([model] if model else self._downloads)
        }
        self._anchor_models, self._seed = list(anchor_models), seed
        self._trial = ""

    def anchor_models(self, model: str) -> list[str]:
        """A download that is worth trying teaches itself. A smaller model learns what a larger one hears."""
        source = self.candidates[model]
        config, is_ctc = source.checkpoint.base.config, issubclass(source.family, HearsFrames)
        if self._anchor_models or model in self._downloads:
            return self._anchor_models or [model]
        if not is_ctc and config["model_type"] != "whisper":
            return [defaults().whisper]
        if width(config) >= _LARGE_WIDTH:
            return [model]
        return [
            defaults().anchor_model if is_ctc or width(config) < _WHISPER_SMALL_WIDTH else defaults().whisper
        ]

    def cheapest_anchor_models(self, ctc_model: str | None) -> list[str]:
        """For a run that learns from no anchor. The CTC model hears every clip anyway."""
        # A CTC model that the user chose may write phonemes, and so no words.
        if ctc_model and ctc_model == self.ctc_model() and not self._anchor_models:
            return [ctc_model]
        return self.anchor_models(self.winner.model)

    def ctc_model(self) -> str | None:
        """None for the usual one. It divides long transcripts, so it cannot wait for the winner."""
        for name, source in self.candidates.items():
            if issubclass(source.family, HearsFrames):
                return name
        teaches_itself = all(self.anchor_models(name) == [name] for name in self.candidates)
        return PARAKEET if teaches_itself and PARAKEET in self._downloads else None

    def choose(self, clips: list[Clip], flac_of: Callable[[str], bytes]) -> Audition:
        samples = [
            Sample(decoding.from_bytes(flac_of(clip.audio_key)), clip.record.text)
            for clip in clips_to_try(clips, self._seed)
        ]
        auditions = [audition(source, samples) for source in self.candidates.values()]
        self.winner = best_of(auditions)
        transcribed = sum(bool(sample.text) for sample in samples)
        basis = f"{transcribed} transcripts" if transcribed else "its own confidence"
        basis += " and its own confidence" if 0 < transcribed < len(samples) else ""
        self._trial = (
            f"Untrained, on {len(samples)} clips, and judged by {basis}: "
            f"{'; '.join(each.describe() for each in auditions)}."
        )
        logger.info(self.describe())
        return self.winner

    @property
    def losers(self) -> list[str]:
        return [name for name in self.candidates if name != self.winner.model]

    def describe(self) -> str:
        return self._trial + (f" The start is {self.winner.model}." if self.losers else "")
