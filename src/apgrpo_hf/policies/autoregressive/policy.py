"""Sampling and scoring for any model that writes token by token from an encoding of the audio."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn
from transformers import GenerationMixin

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.errors import InputError
from apgrpo_hf.policies.abilities import Abstains, EstimatesMemory, PredictsValues, SearchesBeams
from apgrpo_hf.policies.autoregressive.encodings import EncodingCache
from apgrpo_hf.policies.autoregressive.vocabulary import (
    placeholder_piece,
    placeholder_token,
    rename_rarest_tokens,
)
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.completions import Completions, Scores, Word, split_into_words
from apgrpo_hf.policies.passes import KeptPass
from apgrpo_hf.policies.sampling import distinct_histories, draw_tokens, nucleus, uniform_draws
from apgrpo_hf.text.placeholder import PLACEHOLDER

# A limit that grows with the audio stops a loop early. Fast English takes about 5 tokens a second;
# languages that the tokenizer spells in bytes take several times that.
_ENGLISH_TOKENS_A_SECOND, _OTHER_TOKENS_A_SECOND = 8, 30
# Small enough for the allocator to reuse one block of logits, which saves the time to map a huge one.
_ROWS_AT_ONCE = 128

Advance = Callable[[Tensor | None, Tensor, Tensor], Tensor]
"""Takes the clips to keep (None for all), then their newest tokens and which of these go on, each clips
by group. Gives the hidden states that predict the next tokens."""


class AutoregressivePolicy(Policy, Abstains, PredictsValues, SearchesBeams, EstimatesMemory):
    opening: ClassVar[str] = ""
    """What the model writes before its first word."""
    spare_tokens = 16
    _bans: Tensor
    _opening_bans: Tensor

    def __init__(self, model: Any, processor: Any, language: str) -> None:
        super().__init__(model, processor, language)
        self._encodings = EncodingCache()
        self._kept_pass: KeptPass[Sequence[Tensor]] = KeptPass()
        self.value_head: nn.Linear | None = None
        self.end_token: int = processor.tokenizer.eos_token_id

    @property
    @abstractmethod
    def max_completion_tokens(self) -> int: ...

    @property
    def max_samples(self) -> float:
        return self.processor.feature_extractor.n_samples

    @contextmanager
    def using(self, **changes: Any) -> Iterator[None]:
        with super().using(**changes):
            yield
        if not self.usage.revisits_clips:
            self._encodings = EncodingCache()

    def _ban(self, anywhere: Sequence[int], at_the_start: Sequence[int] = ()) -> None:
        bans = torch.zeros(self.model.config.get_text_config(decoder=True).vocab_size)
        bans[list(anywhere)] = -torch.inf
        self.register_buffer("_bans", bans, persistent=False)
        self.register_buffer("_opening_bans", torch.tensor(at_the_start, dtype=torch.long), persistent=False)

    def obstacle(self, text: str, seconds: float, *, as_sample: bool = False) -> str | None:
        tokens = self.token_ids(text)
        if len(tokens) > self.max_completion_tokens:
            return f"has {len(tokens)} tokens, and the model takes {self.max_completion_tokens}"
        if as_sample and (self._bans[tokens].any() or tokens[0] in self._opening_bans):
            return "holds a token that the sampler bans"
        return None

    @classmethod
    def placeholder_in(cls, processor: Any) -> int | None:
        return placeholder_token(processor.tokenizer)

    @property
    def placeholder(self) -> int | None:
        return self.placeholder_in(self.processor)

    def add_placeholder(self) -> None:
        if self.placeholder is None:
            banned = {*self._bans.nonzero()[:, 0].tolist(), *self._opening_bans.tolist()}
            self._reassign(rename_rarest_tokens(self.tokenizer, [placeholder_piece(self.tokenizer)], banned))

    def forbid_placeholder(self) -> None:
        if self.placeholder is not None:
            self._bans[self.placeholder] = -torch.inf

    def add_value_head(self) -> nn.Linear:
        """It starts at zero, so that it puts no noise into the first advantages."""
        width = self.model.get_output_embeddings().weight.shape[-1]
        self.value_head = nn.Linear(width, 1, device=self.device)
        for weight in self.value_head.parameters():
            nn.init.zeros_(weight)
        return self.value_head

    def logit_count(self, seconds: float, group_size: int) -> int:
        return group_size * self.token_limit(seconds) * len(self._bans)

    def token_ids(self, text: str) -> list[int]:
        """The completion that writes `text`, end token included. Control tokens in it stay plain text."""
        placeholder, ids = self.placeholder, []
        for index, stretch in enumerate([text] if placeholder is None else text.split(PLACEHOLDER)):
            if index and placeholder is not None:
                ids.append(placeholder)
            if stretch.strip():
                spaced = (" " if index else self.opening) + stretch.strip()
                ids += self._plain_tokens(spaced)
        return [*ids, self.end_token]

    def _plain_tokens(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    def completions_of(self, texts: Sequence[str]) -> Completions:
        return Completions.of_rows(list(map(self.token_ids, texts)), 1, self.device)

    def texts(self, completions: Completions) -> list[str]:
        return list(map(self.transcript, completions.rows(completions.tokens)))

    def transcript(self, tokens: list[int]) -> str:
        return self._decode(tokens).strip()

    def words(self, completions: Completions) -> list[list[Word]]:
        assert completions.log_probs is not None
        probabilities = completions.rows(completions.log_probs.exp())
        return list(map(self._words, completions.rows(completions.tokens), probabilities, strict=True))

    def _words(self, tokens: list[int], probabilities: list[float]) -> list[Word]:
        found = split_into_words(tokens, [self._decode([token]) for token in tokens], self._decode)
        words = [Word(text, float(np.take(probabilities, places).mean())) for text, places in found]
        # A family's `transcript` may leave out words that open the answer.
        return words[max(0, len(self._decode(tokens).split()) - len(self.transcript(tokens).split())) :]

    def _decode(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    @abstractmethod
    def _run_encoder(self, clips: Sequence[np.ndarray]) -> Sequence[Tensor]:
        """Each clip's frames by features."""

    @abstractmethod
    def _generation_inputs(self, encoded: Tensor) -> dict[str, Any]:
        """What the model's `generate` takes for one clip."""

    @abstractmethod
    def _hidden_states(self, encoded: Sequence[Tensor], tokens: Tensor, mask: Tensor) -> Tensor:
        """For every place in `mask`, the state that predicts its token."""

    @abstractmethod
    def _prefill(self, encoded: Sequence[Tensor]) -> tuple[Tensor, Advance]:
        """Each clip's state that predicts its first token, and the way to go on."""

    def forward(self, clips: Sequence[np.ndarray], completions: Completions) -> Scores:
        return self._score(self._kept_pass.take(clips) or self._encode(clips), completions)

    def _score(self, encoded: Sequence[Tensor], completions: Completions) -> Scores:
        tokens, mask = completions.tokens, completions.mask
        if self.training and self.usage.input_dropout:
            encoded = [nn.functional.dropout(each, self.usage.input_dropout) for each in encoded]
        hidden = self._hidden_states(encoded, tokens, mask)
        is_distinct, twins = distinct_histories(tokens, mask)
        states, positions, targets = hidden[is_distinct], is_distinct.nonzero()[:, -1], tokens[mask]
        chosen = torch.zeros(len(targets), device=self.device)
        at_once = len(states) if self.usage.in_lockstep else _ROWS_AT_ONCE
        for first in range(0, len(states), at_once):
            rows = slice(first, first + at_once)
            distributions = self._next_token_log_probs(states[rows], positions[rows], completions.temperature)
            here = (twins >= rows.start) & (twins < rows.stop)
            chosen[here] = distributions[twins[here] - first, targets[here]]
        log_probs = chosen.new_zeros(mask.shape).masked_scatter(mask, chosen)
        if self.value_head is None:
            return Scores(log_probs)
        return Scores(
            log_probs, chosen.new_zeros(mask.shape).masked_scatter(mask, self._values(states)[twins])
        )

    def _values(self, hidden: Tensor) -> Tensor:
        assert self.value_head is not None
        # The states' scale differs between models, and would set the head's learning rate.
        scaled = nn.functional.layer_norm(hidden.float(), hidden.shape[-1:])
        return self.value_head(scaled.to(self.value_head.weight.dtype))[:, 0].float()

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
        limits = torch.tensor(
            [self.token_limit(len(clip) / SAMPLE_RATE) for clip in clips], device=self.device
        )
        shape = (len(clips), group_size, int(limits.max()))
        tokens = torch.full(shape, self.end_token, device=self.device)
        mask = torch.zeros(shape, dtype=torch.bool, device=self.device)
        log_probs, values = torch.zeros(2, *shape, device=self.device)
        draws = uniform_draws(seeds, group_size, shape[-1]).to(self.device)

        keeps_graph = scored_next and not self.usage.in_lockstep
        with torch.set_grad_enabled(keeps_graph):
            encoded = self._encode(clips)
        if keeps_graph:
            self._kept_pass.keep(clips, encoded)
        hidden, advance = self._prefill(encoded)
        hidden = hidden[:, None].expand(-1, group_size, -1)
        live_clips = torch.arange(len(clips), device=self.device)
        writing = torch.ones(shape[:2], dtype=torch.bool, device=self.device)
        for step in range(shape[-1]):
            mask[..., step] = writing
            is_distinct, twins = distinct_histories(tokens[..., : step + 1], mask[..., : step + 1], step)
            states = hidden[is_distinct[live_clips, :, 0]]
            positions = torch.full((len(states),), step, device=self.device)
            distributions = self._next_token_log_probs(states, positions, temperature or 1.0)
            if temperature:
                chosen = draw_tokens(nucleus(distributions, top_p), twins, draws[..., step][writing])
            else:
                chosen = distributions.argmax(dim=-1)[twins]
            tokens[..., step][writing] = chosen
            log_probs[..., step][writing] = distributions[twins, chosen]
            if self.value_head is not None:
                values[..., step][writing] = self._values(states)[twins]

            writing &= (tokens[..., step] != self.end_token) & (step + 1 < limits[:, None])
            still_live = writing[live_clips].any(dim=1)
            if not still_live.any():
                break
            live_clips = live_clips[still_live]
            kept = None if still_live.all() else still_live
            hidden = advance(kept, tokens[live_clips, :, step], writing[live_clips])
        used = slice(0, step + 1)
        expected = None if self.value_head is None else values[..., used]
        finished = ((tokens == self.end_token) & mask).any(dim=-1)
        return Completions(
            tokens[..., used], mask[..., used], finished, temperature or 1.0, log_probs[..., used], expected
        )

    def token_limit(self, seconds: float) -> int:
        """Where sampling stops a clip of this length."""
        limit = self.max_completion_tokens
        rate = _ENGLISH_TOKENS_A_SECOND if self.language == "en" else _OTHER_TOKENS_A_SECOND
        return min(self.spare_tokens + int(rate * seconds), self.usage.max_completion_length or limit, limit)

    @torch.no_grad()
    def beam_search(self, clips: Sequence[np.ndarray], beams: int) -> Completions:
        rows, encodings = [], self._encode(clips)
        for clip, encoded in zip(clips, encodings, strict=True):
            inputs = self._generation_inputs(encoded)
            # The mixin's own, since Whisper's would add its prompt again, and take a placeholder for a time.
            written = GenerationMixin.generate(
                self.bare_model,
                **inputs,
                num_beams=beams,
                do_sample=False,
                repetition_penalty=1.0,
                use_cache=True,
                max_new_tokens=self.token_limit(len(clip) / SAMPLE_RATE),
                eos_token_id=self.end_token,
                pad_token_id=self.end_token,
                suppress_tokens=self._bans.nonzero()[:, 0].tolist() or None,
                begin_suppress_tokens=self._opening_bans.tolist() or None,
            )[0].tolist()
            rows.append(
                written[inputs["decoder_input_ids"].shape[1] :] if "decoder_input_ids" in inputs else written
            )
        found = Completions.of_rows(rows, 1, self.device)
        found.finished = ((found.tokens == self.end_token) & found.mask).any(dim=-1)
        found.temperature = 1.0
        found.log_probs = self._score(encodings, found).log_probs
        return found

    def _logits(self, hidden: Tensor, temperature: float) -> Tensor:
        # The projection has no bias, so the temperature can divide its input, which is far smaller.
        return self.model.get_output_embeddings()(hidden / temperature).float()

    def _next_token_log_probs(self, hidden: Tensor, positions: Tensor, temperature: float | None) -> Tensor:
        logits = self._logits(hidden, temperature or 1.0)
        if temperature is None:
            return logits.log_softmax(dim=-1)
        # DeepSpeed's hooks hand back a view, which may not be changed in place.
        logits = logits + self._bans if self.usage.in_lockstep else logits.add_(self._bans)
        logits[(positions == 0).nonzero(), self._opening_bans] = -torch.inf
        return logits.log_softmax(dim=-1)

    def _encode(self, clips: Sequence[np.ndarray]) -> Sequence[Tensor]:
        if (longest := max(map(len, clips))) > self.max_samples:
            seconds, window = longest / SAMPLE_RATE, self.max_samples / SAMPLE_RATE
            raise InputError(f"A clip of {seconds:.1f} s is past the {window:g} s window.")
        is_revisited = self.usage.revisits_clips and self.usage.distortion is None
        if is_revisited and not self.usage.in_lockstep and self._has_frozen_encoder():
            kept = self._encodings.get(clips, self._run_encoder, self.usage.padding_stride)
            return [encoding.to(self.device) for encoding in kept]
        return self._heard(clips, self._run_encoder)

    def _has_frozen_encoder(self) -> bool:
        # Adapters count even while switched off, as they are for the reference policy.
        parts = nn.ModuleList(self._encoder_modules())
        has_adapter = any(isinstance(module, BaseTunerLayer) for module in parts.modules())
        return not has_adapter and not any(weight.requires_grad for weight in parts.parameters())
