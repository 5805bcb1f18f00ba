"""Whisper as a policy."""

import hashlib
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor
from transformers import GenerationConfig, WhisperForConditionalGeneration, WhisperProcessor

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.errors import InputError
from apgrpo_hf.policies.base import Completions, Policy, Scores
from apgrpo_hf.policies.sampling import distinct_histories, draw_tokens, uniform_draws
from apgrpo_hf.policies.whisper_decoder import LayerMemory, decode_groups

_LINEAR_LAYERS = r"\.layers\.\d+\..*(q_proj|k_proj|v_proj|out_proj|fc1|fc2)"
# A limit that grows with the audio stops a loop early. Fast English takes about 5 tokens a second;
# languages that the tokenizer spells in bytes take several times that.
_SPARE_TOKENS, _ENGLISH_TOKENS_A_SECOND, _OTHER_TOKENS_A_SECOND = 16, 8, 30
# Small enough for the allocator to reuse one block of logits, which saves the time to map a huge one.
_ROWS_AT_ONCE = 128
_ENCODING_CACHE_BYTES = 2**30 * 3 // 2


def _prefix(settings: Any, language: str, name: str) -> list[int]:
    if not hasattr(settings, "no_timestamps_token_id") or not hasattr(settings, "is_multilingual"):
        raise InputError(f"{name} lacks Whisper's generation_config.json. Copy it from its base model.")
    start, no_timestamps = settings.decoder_start_token_id, settings.no_timestamps_token_id
    if not settings.is_multilingual:
        if language != "en":
            raise InputError(f"{name} knows only English, not the language {language!r}.")
        return [start, no_timestamps]
    if f"<|{language}|>" not in settings.lang_to_id:
        raise InputError(f"{name} does not know the language {language!r}. Give a code such as en or de.")
    return [start, settings.lang_to_id[f"<|{language}|>"], settings.task_to_id["transcribe"], no_timestamps]


class WhisperPolicy(Policy):
    lora_targets: ClassVar[dict[str, str]] = {
        "all": rf"model\.(encoder|decoder){_LINEAR_LAYERS}",
        "encoder": rf"model\.encoder{_LINEAR_LAYERS}",
        "decoder": rf"model\.decoder{_LINEAR_LAYERS}",
    }

    def __init__(self, model: Any, processor: Any, language: str) -> None:
        super().__init__(model, processor, language)
        settings = model.generation_config
        self._prefix = _prefix(settings, language, model.name_or_path)
        self._end = self.tokenizer.eos_token_id
        bans = torch.zeros(model.config.vocab_size)
        # Every id after the end token is a control token or a timestamp.
        bans[self._end + 1 :] = bans[settings.suppress_tokens or []] = -torch.inf
        self._bans: Tensor
        self._opening_bans: Tensor
        self.register_buffer("_bans", bans, persistent=False)
        opening_bans = torch.tensor(settings.begin_suppress_tokens or [], dtype=torch.long)
        self.register_buffer("_opening_bans", opening_bans, persistent=False)
        self._encodings: OrderedDict[bytes, Tensor] = OrderedDict()

    @classmethod
    def check_language(cls, name: str, language: str) -> None:
        _prefix(GenerationConfig.from_pretrained(name), language, name)

    @classmethod
    def load_parts(cls, name: str, dtype: torch.dtype) -> tuple[Any, Any]:
        # Sampler and scorer must agree, so nothing in the model may be random.
        steady = dict.fromkeys(
            ("dropout", "attention_dropout", "activation_dropout", "encoder_layerdrop"), 0.0
        )
        model = WhisperForConditionalGeneration.from_pretrained(name, dtype=dtype, **steady)
        return model, WhisperProcessor.from_pretrained(name)

    @property
    def max_completion_tokens(self) -> int:
        return self.model.config.max_target_positions - len(self._prefix)

    def token_ids(self, text: str) -> list[int]:
        # Whisper learnt to open with a space. Control tokens typed into a transcript stay plain text.
        ids = self.tokenizer.encode(" " + text.strip(), add_special_tokens=False, split_special_tokens=True)
        return [*ids, self._end]

    def forward(
        self, clips: Sequence[np.ndarray], completions: Completions, output_hidden_states: bool = False
    ) -> Scores:
        tokens, mask = completions.tokens, completions.mask
        inputs = torch.cat([self._prefixes(*tokens.shape[:2]), tokens[..., :-1]], dim=-1)
        hidden = decode_groups(self.model.get_decoder(), inputs, self._encode(clips))
        hidden = hidden[:, :, len(self._prefix) - 1 :]
        is_distinct, twins = distinct_histories(tokens, mask)
        states, positions, targets = hidden[is_distinct], is_distinct.nonzero()[:, -1], tokens[mask]
        chosen = torch.zeros(len(targets), device=self.device)
        for first in range(0, len(states), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            distributions = self._next_token_log_probs(states[rows], positions[rows], completions.temperature)
            here = (twins >= rows.start) & (twins < rows.stop)
            chosen[here] = distributions[twins[here] - first, targets[here]]
        log_probs = chosen.new_zeros(mask.shape).masked_scatter(mask, chosen)
        return Scores(log_probs, hidden if output_hidden_states else None)

    @torch.no_grad()
    def sample(
        self, clips: Sequence[np.ndarray], group_size: int, temperature: float, seeds: Sequence[int]
    ) -> Completions:
        limits = torch.tensor([self._token_limit(clip) for clip in clips], device=self.device)
        shape = (len(clips), group_size, int(limits.max()))
        tokens = torch.full(shape, self._end, device=self.device)
        mask = torch.zeros(shape, dtype=torch.bool, device=self.device)
        log_probs = torch.zeros(shape, device=self.device)
        draws = uniform_draws(seeds, group_size, shape[-1]).to(self.device)

        decoder, encoded = self.model.get_decoder(), self._encode(clips)
        memories = [LayerMemory() for _ in decoder.layers]
        live_clips = torch.arange(len(clips), device=self.device)
        writing = torch.ones(shape[:2], dtype=torch.bool, device=self.device)
        inputs, start = self._prefixes(*shape[:2]), 0
        for step in range(shape[-1]):
            hidden = decode_groups(decoder, inputs, encoded, memories, start)[:, :, -1]
            mask[..., step] = writing
            is_distinct, twins = distinct_histories(tokens[..., : step + 1], mask[..., : step + 1], step)
            states = hidden[is_distinct[live_clips, :, 0]]
            positions = torch.full((len(states),), step, device=self.device)
            distributions = self._next_token_log_probs(states, positions, temperature or 1.0)
            if temperature:
                chosen = draw_tokens(distributions, twins, draws[..., step][writing])
            else:
                chosen = distributions.argmax(dim=-1)[twins]
            tokens[..., step][writing] = chosen
            log_probs[..., step][writing] = distributions[twins, chosen]

            writing &= (tokens[..., step] != self._end) & (step + 1 < limits[:, None])
            still_live = writing[live_clips].any(dim=1)
            if not still_live.any():
                break
            if not still_live.all():
                live_clips = live_clips[still_live]
                for memory in memories:
                    memory.keep(still_live)
            inputs, start = tokens[live_clips, :, step : step + 1], start + inputs.shape[-1]
        used = slice(0, step + 1)
        return Completions(tokens[..., used], mask[..., used], temperature or 1.0, log_probs[..., used])

    def _prefixes(self, clips: int, group_size: int) -> Tensor:
        return torch.tensor(self._prefix, device=self.device).expand(clips, group_size, -1)

    def _token_limit(self, clip: np.ndarray) -> int:
        rate = _ENGLISH_TOKENS_A_SECOND if self.language == "en" else _OTHER_TOKENS_A_SECOND
        return min(_SPARE_TOKENS + rate * len(clip) // SAMPLE_RATE, self.max_completion_tokens)

    def _next_token_log_probs(self, hidden: Tensor, positions: Tensor, temperature: float | None) -> Tensor:
        project = self.model.get_output_embeddings()
        if temperature is None:
            return project(hidden).float().log_softmax(dim=-1)
        # The projection has no bias, so the temperature can divide its input, which is far smaller.
        logits = project(hidden / temperature).float()
        logits += self._bans
        logits[(positions == 0).nonzero(), self._opening_bans] = -torch.inf
        return logits.log_softmax(dim=-1)

    def _encode(self, clips: Sequence[np.ndarray]) -> Tensor:
        encoder = self.model.get_encoder()
        # Adapters count even while switched off, as they are for the reference policy.
        is_frozen = not any(isinstance(module, BaseTunerLayer) for module in encoder.modules()) and not any(
            weight.requires_grad for weight in encoder.parameters()
        )
        if not (self.revisits_clips and is_frozen):
            return self._run_encoder(clips)

        # A frozen encoder is one set of weights for sampler, reference and scorer, in every epoch.
        keys = [hashlib.sha1(clip.tobytes()).digest() for clip in clips]
        new = {key: clip for key, clip in zip(keys, clips, strict=True) if key not in self._encodings}
        if new:
            with torch.no_grad():
                encodings = self._run_encoder(list(new.values())).cpu()
            self._encodings.update(zip(new, (encoding.clone() for encoding in encodings), strict=True))
        for key in keys:
            self._encodings.move_to_end(key)
        encoded = torch.stack([self._encodings[key] for key in keys])
        while len(self._encodings) * encoded[0].nbytes > _ENCODING_CACHE_BYTES:
            self._encodings.popitem(last=False)
        return encoded.to(self.device)

    def _run_encoder(self, clips: Sequence[np.ndarray]) -> Tensor:
        extractor = self.processor.feature_extractor
        if (longest := max(map(len, clips))) > extractor.n_samples:
            raise InputError(
                f"A clip of {longest / SAMPLE_RATE:.1f} s is past the {extractor.chunk_length} s window."
            )
        features = extractor(list(clips), sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        encoder = self.model.get_encoder()
        return encoder(features.to(self.device, self.model.dtype)).last_hidden_state
