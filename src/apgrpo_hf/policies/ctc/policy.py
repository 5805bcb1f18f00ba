"""Any `AutoModelForCTC` checkpoint as a policy.

A sample is a path of one unit for each frame, collapsed by merging repeats and dropping blanks. Its
log-probability sums over all the paths that collapse to it, so it cannot be shared among the tokens: each
completion ends with a blank, which stands for the end token and carries all of it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCTC, GradientCheckpointingLayer

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.errors import InputError
from apgrpo_hf.kernels.ctc import frames_needed
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.policies.abilities import EstimatesMemory, HearsFrames, Stack
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.completions import Completions, Scores, Word
from apgrpo_hf.policies.ctc.frames import frame_logits
from apgrpo_hf.policies.ctc.paths import collapse, draw_paths, timed_words
from apgrpo_hf.policies.ctc.vocabulary import CTCProcessor, Vocabulary, read_speller, require_letters
from apgrpo_hf.policies.passes import KeptPass
from apgrpo_hf.policies.tempo import tempo_of

# Attention, each feed-forward block's second layer, and the projection into the first layer, by the names
# that the architectures give them. WavLM's attention reads its weights without calling their modules.
_ATTENTION = r"(q|k|v|o|out|query|key|value)_proj|linear_(q|k|v|out)"
_IN_A_LAYER = (
    rf"(?!wavlm.*attention).*layers?\.\d+\..*\b({_ATTENTION}|linear2|fc2|output_dense|output\.dense)"
)
_ENCODER = rf"{_IN_A_LAYER}|.*(subsampling\.linear|feature_projection\.projection)"


class CTCPolicy(Policy, EstimatesMemory, HearsFrames):
    model_class = AutoModelForCTC
    usual_dtype = torch.float32
    lora_targets: ClassVar[dict[str, str]] = {"encoder": _ENCODER, "all": _ENCODER}
    refused_keys: ClassVar[dict[str, str]] = {
        "input_dropout": "it has no decoder to feed an encoding to",
        "max_completion_length": "a clip's frames limit its text",
    }

    def __init__(self, model: Any, processor: Any, language: str) -> None:
        super().__init__(model, processor, language)
        self.vocabulary = Vocabulary(processor.tokenizer, model.config.to_dict(), language)
        self._kept_pass: KeptPass[list[Tensor]] = KeptPass()
        self._frame_rates: dict[float, float] = {}

    @classmethod
    def check(cls, checkpoint: Checkpoint, language: str) -> None:
        tokenizer, name = cls.load_processor(checkpoint).tokenizer, checkpoint.name
        speller = read_speller(tokenizer, checkpoint.config, language)
        if speller.alphabet.phonemes:
            raise InputError(f"{name} writes phonemes, not words. It can serve only as the --ctc-model.")
        require_letters(speller, name, "Choose another model.")

    @classmethod
    def load_processor(cls, checkpoint: Checkpoint) -> CTCProcessor:
        return CTCProcessor.load(checkpoint)

    @classmethod
    def takes_tempo(cls, processor: Any) -> bool:
        return hasattr(processor.feature_extractor, "hop_length")

    def train(self, mode: bool = True) -> CTCPolicy:
        """The model stays in eval mode, or batch norm would drift and wav2vec2 would mask its own input."""
        super().train(False)
        self.training = mode
        for name, module in self.model.named_modules():
            # A layer recomputes its activations only in training mode.
            if isinstance(module, GradientCheckpointingLayer) or "lora_dropout" in name:
                module.training = mode
        return self

    @torch.no_grad()
    def sample(
        self,
        clips: Sequence[np.ndarray],
        group_size: int,
        temperature: float,
        seeds: Sequence[int],
        *,
        top_p: float = 1.0,
        scored_next: bool = False,
    ) -> Completions:
        keeps_graph = scored_next and not self.usage.in_lockstep
        with torch.set_grad_enabled(keeps_graph):
            logits = self._logits(clips)
        if keeps_graph:
            self._kept_pass.keep(clips, logits)
        rows, timings = [], []
        for clip, seed, own in zip(clips, seeds, logits, strict=True):
            paths = draw_paths(own, group_size, temperature, top_p, seed)
            probabilities = own.softmax(dim=-1).T.gather(0, paths)
            for path, along in zip(paths.cpu().numpy(), probabilities.cpu().numpy(), strict=True):
                labels, timing = collapse(path, along, len(clip) / SAMPLE_RATE, self.vocabulary.blank)
                rows.append([*labels, self.vocabulary.blank])
                timings.append(torch.from_numpy(np.pad(timing, ((0, 1), (0, 0)))))
        completions = Completions.of_rows(rows, group_size, self.device)
        completions.temperature = temperature or 1.0
        completions.timings = pad_sequence(timings, batch_first=True).unflatten(0, (-1, group_size))
        completions.log_probs = self._log_probs(logits, completions)
        return completions

    def forward(self, clips: Sequence[np.ndarray], completions: Completions) -> Scores:
        """Minus infinity for a text with more units than its clip has frames."""
        return Scores(self._log_probs(self._kept_pass.take(clips) or self._logits(clips), completions))

    @torch.no_grad()
    def log_posteriors(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [logits.log_softmax(dim=-1).cpu().numpy() for logits in self._logits(clips)]

    def texts(self, completions: Completions) -> list[str]:
        return list(map(self.vocabulary.decode, completions.rows(completions.tokens)))

    def words(self, completions: Completions) -> list[list[Word]]:
        assert completions.timings is not None
        rows = zip(completions.rows(completions.tokens), completions.rows(completions.timings), strict=True)
        speller, decode = self.vocabulary.speller, self.vocabulary.decode
        return [timed_words(labels, np.array(timings), speller, decode) for labels, timings in rows]

    def completions_of(self, texts: Sequence[str]) -> Completions:
        rows = [[*self.vocabulary.encode(text), self.vocabulary.blank] for text in texts]
        if any(self.vocabulary.speller.unknown in row for row in rows):
            raise InputError(f"{self.model.name_or_path} has no units for some letters of a transcript.")
        return Completions.of_rows(rows, 1, self.device)

    def obstacle(self, text: str, seconds: float, *, as_sample: bool = False) -> str | None:
        labels = np.array(self.vocabulary.encode(text))
        if self.vocabulary.speller.unknown in labels:
            return "holds letters that the model cannot write"
        if (needed := frames_needed(labels)) > (frames := int(seconds * self._frames_a_second)):
            return f"takes {needed} of the model's frames, and the clip has {frames}"
        return None

    def layer_stacks(self, seconds: float, group_size: int) -> list[Stack]:
        stacks = [module for module in self.model.modules() if isinstance(module, nn.ModuleList)]
        layers = max(stacks, key=lambda stack: sum(weight.numel() for weight in stack.parameters()))
        return [Stack(layers, len(layers), self._frames_by_config(seconds))]

    def logit_count(self, seconds: float, group_size: int) -> int:
        return group_size * self._frames_by_config(seconds) * self.model.config.vocab_size

    def _frames_by_config(self, seconds: float) -> int:
        """About, and with no weights. Features come 100 times a second, and wav2vec2's frames 50."""
        encoder = getattr(self.model.config, "encoder_config", None)
        return round(seconds * 100 / getattr(encoder, "subsampling_factor", 2))

    @property
    def _frames_a_second(self) -> float:
        if (tempo := tempo_of(self.processor.feature_extractor)) not in self._frame_rates:
            with torch.no_grad(), self.using(distortion=None):
                silences = [np.zeros(round(seconds * tempo * SAMPLE_RATE), np.float32) for seconds in (1, 3)]
                short, long = self._logits(silences)
            self._frame_rates[tempo] = (len(long) - len(short)) / 2 / tempo
        return self._frame_rates[tempo]

    def _encoder_modules(self) -> list[nn.Module]:
        return [module for name, module in self.bare_model.named_children() if not name.endswith("_head")]

    def _logits(self, clips: Sequence[np.ndarray]) -> list[Tensor]:
        extractor, usage = self.processor.feature_extractor, self.usage
        hear = partial(
            frame_logits, self.model, extractor, in_lockstep=usage.in_lockstep, distortion=usage.distortion
        )
        return list(self._heard(clips, hear))

    def _log_probs(self, logits: list[Tensor], completions: Completions) -> Tensor:
        tokens, mask = completions.tokens.flatten(0, 1), completions.mask.flatten(0, 1)
        group_size, lengths = completions.tokens.shape[1], mask.sum(dim=1) - 1
        frames = torch.tensor(list(map(len, logits)), device=self.device).repeat_interleave(group_size)
        by_frame = (pad_sequence(logits) / (completions.temperature or 1.0)).log_softmax(dim=-1)
        # torch's gradient is right only through a log-softmax, and is NaN for a text that does not fit.
        totals = -nn.functional.ctc_loss(
            by_frame.repeat_interleave(group_size, dim=1),
            tokens,
            frames,
            lengths,
            self.vocabulary.blank,
            reduction="none",
            zero_infinity=True,
        )
        repeats = ((tokens[:, 1:] == tokens[:, :-1]) & mask[:, 1:]).sum(dim=1)
        totals = totals.masked_fill(lengths + repeats > frames, -torch.inf)
        return (
            totals.new_zeros(mask.shape)
            .scatter(1, lengths[:, None], totals[:, None])
            .view_as(completions.mask)
        )
