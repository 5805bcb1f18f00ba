"""A text language model as a recogniser: it reads a clip's audio tokens and a line break, and writes on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer

from apgrpo_hf.audio import MAX_CLIP_SECONDS, SAMPLE_RATE
from apgrpo_hf.errors import InputError
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.policies.abilities import Stack
from apgrpo_hf.policies.autoregressive.encodings import EncodingCache
from apgrpo_hf.policies.autoregressive.policy import Advance, AutoregressivePolicy
from apgrpo_hf.policies.autoregressive.vocabulary import rename_rarest_tokens
from apgrpo_hf.policies.completions import Completions
from apgrpo_hf.policies.text_lm.codebook import TOKENS_A_SECOND, Codebook

_MOST_COMPLETION_TOKENS = 1024


@dataclass
class AudioTokenProcessor:
    tokenizer: Any
    codebook: Codebook

    def save_pretrained(self, folder: Path) -> None:
        self.tokenizer.save_pretrained(folder)
        self.codebook.save(folder)


class CausalLMPolicy(AutoregressivePolicy):
    model_class = AutoModelForCausalLM
    takes_codebook = True
    lora_targets: ClassVar[dict[str, str]] = {"decoder": "all-linear", "all": "all-linear"}

    def __init__(self, model: Any, processor: AudioTokenProcessor, language: str) -> None:
        super().__init__(model, processor, language)
        tokenizer, self._config = self.tokenizer, model.config.get_text_config(decoder=True)
        names = [f"<audio_{index}>" for index in range(len(processor.codebook.centres))]
        if tokenizer.backend_tokenizer.token_to_id(names[0]) is None:
            rename_rarest_tokens(tokenizer, names, tokenizer.all_special_ids)
        self.audio_ids: list[int] = list(map(tokenizer.backend_tokenizer.token_to_id, names))
        self._reassigned_tokens = self.audio_ids + ([] if self.placeholder is None else [self.placeholder])
        self._before = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
        self._after = tokenizer.encode("\n", add_special_tokens=False)
        self._clip_tokens = EncodingCache()
        unused = range(len(tokenizer), self._config.vocab_size)
        self._ban([*self.audio_ids, *unused, *tokenizer.added_tokens_decoder.keys() - {self.end_token}])
        self._check_design()

    @torch.no_grad()
    def _check_design(self) -> None:
        name = self.model.name_or_path
        if self.max_completion_tokens < self.spare_tokens:
            raise InputError(f"{name} has too short a context for {MAX_CLIP_SECONDS:g} s of audio tokens.")
        if self.device.type != "meta":
            ids = torch.tensor([self._after], device=self.device)
            own = self.model(input_ids=ids, use_cache=True)
            if own.get("cache") is None:
                raise InputError(f"{name} keeps no attention cache, which sampling needs.")
            hidden, expected = (
                self._backbone(inputs_embeds=self._embed(ids)).last_hidden_state,
                own.logits.float(),
            )
            if (self._logits(hidden, 1.0) - expected).norm() > 0.02 * expected.norm():
                raise InputError(f"{name} makes its logits in a way that is not supported.")

    @classmethod
    def load_processor(
        cls, checkpoint: Checkpoint, codebook: Checkpoint | None = None
    ) -> AudioTokenProcessor:
        return AudioTokenProcessor(checkpoint.load(AutoTokenizer), Codebook.load(codebook or checkpoint))

    def save_vocabulary(self, folder: Path) -> None:
        self.processor.save_pretrained(folder)

    @property
    def max_samples(self) -> float:
        return MAX_CLIP_SECONDS * SAMPLE_RATE

    @property
    def max_completion_tokens(self) -> int:
        context = getattr(self._config, "max_position_embeddings", None) or 2**20
        return min(_MOST_COMPLETION_TOKENS, context - self._prompt_length(MAX_CLIP_SECONDS))

    def _prompt_length(self, seconds: float) -> int:
        return len(self._before + self._after) + round(TOKENS_A_SECOND * seconds)

    def layer_stacks(self, seconds: float, group_size: int) -> list[Stack]:
        # With checkpointing, every text of a group has its own copy of the prompt.
        rows = group_size * (self._prompt_length(seconds) + self.token_limit(seconds))
        return [Stack(self._backbone, self._config.num_hidden_layers, rows)]

    def note_rows(self, rows: Sequence[Mapping[str, Any]], clips: Sequence[np.ndarray]) -> None:
        for row, clip in zip(rows, clips, strict=True):
            if row.get("codebook_id") == self.processor.codebook.id:
                self._clip_tokens.put(clip, torch.tensor(row["audio_tokens"]))

    @property
    def _backbone(self) -> Any:
        return self.bare_model.base_model

    def _embed(self, ids: Tensor) -> Tensor:
        return self.model.get_input_embeddings()(ids)

    def _has_frozen_encoder(self) -> bool:
        return False

    def _run_encoder(self, clips: Sequence[np.ndarray]) -> Sequence[Tensor]:
        """The embedded prompts."""

        def listen(new: Sequence[np.ndarray]) -> list[Tensor]:
            return [self.processor.codebook.tokens(clip, self.device) for clip in new]

        heard = self._clip_tokens.get(clips, listen) if self.usage.revisits_clips else listen(clips)
        prompts = [
            [*self._before, *(self.audio_ids[i] for i in each.tolist()), *self._after] for each in heard
        ]
        flat = torch.tensor([token for prompt in prompts for token in prompt], device=self.device)
        return self._embed(flat).split(list(map(len, prompts)))

    def _logits(self, hidden: Tensor, temperature: float) -> Tensor:
        logits = self.model.get_output_embeddings()(hidden).float()
        scale = (getattr(self._config, "logit_scale", None) or 1) / getattr(self._config, "logits_scaling", 1)
        if cap := getattr(self._config, "final_logit_softcapping", None):
            logits = cap * (logits / cap).tanh()
        return logits * (scale / temperature)

    def _generation_inputs(self, encoded: Tensor) -> dict[str, Any]:
        return {"inputs_embeds": encoded[None]}

    def _hidden_states(self, encoded: Sequence[Tensor], tokens: Tensor, mask: Tensor) -> Tensor:
        clips, group, length = tokens.shape
        written = self._embed(tokens[..., :-1])
        # Layers that recompute, or that are sharded, cannot go on from a cache.
        if min(group, length) > 1 and not (self.usage.in_lockstep or self.model.is_activation_checkpointing):
            context = _Context(self._backbone)
            first = context.prefill(encoded)[:, None, None].expand(-1, group, -1, -1)
            context.select(torch.arange(clips, device=self.device).repeat_interleave(group))
            return torch.cat(
                [first, context.extend(written.flatten(0, 1)).unflatten(0, (clips, group))], dim=2
            )
        # Padding on the right needs no mask, since no token looks ahead.
        rows = [
            torch.cat([prompt, text])
            for prompt, texts in zip(encoded, written, strict=True)
            for text in texts
        ]
        states = self._backbone(inputs_embeds=pad_sequence(rows, batch_first=True), use_cache=False)
        own = [row[: len(given)][-length:] for row, given in zip(states.last_hidden_state, rows, strict=True)]
        return torch.stack(own).unflatten(0, (clips, group))

    def sample(self, *arguments: Any, **options: Any) -> Completions:
        # In training mode, a model that recomputes its layers would drop the cache.
        was_training = self.training
        try:
            return super(CausalLMPolicy, self.eval()).sample(*arguments, **options)
        finally:
            self.train(was_training)

    def _prefill(self, encoded: Sequence[Tensor]) -> tuple[Tensor, Advance]:
        context = _Context(self._backbone)
        # Clips by group: which of the cache's rows each text has.
        rows = torch.arange(len(encoded), device=self.device)[:, None]

        def advance(kept: Tensor | None, tokens: Tensor, writing: Tensor) -> Tensor:
            nonlocal rows
            context.select((rows if kept is None else rows[kept]).expand_as(writing)[writing])
            rows = writing.flatten().cumsum(dim=0).view_as(writing) - 1
            return context.extend(self._embed(tokens[writing][:, None]))[:, 0][rows]

        return context.prefill(encoded), advance


class _Context:
    """The model's own cache, over prompts that are padded on the left."""

    def __init__(self, backbone: Any) -> None:
        self._backbone, self._cache = backbone, None

    def prefill(self, prompts: Sequence[Tensor]) -> Tensor:
        real = [each.new_ones(len(each), dtype=torch.long) for each in prompts]
        self._mask = pad_sequence(real, batch_first=True, padding_side="left")
        return self._run(pad_sequence(list(prompts), batch_first=True, padding_side="left"))[:, -1]

    def select(self, rows: Tensor) -> None:
        assert self._cache is not None
        if rows.tolist() != list(range(len(self._mask))):
            self._cache.reorder_cache(rows)
            self._mask = self._mask[rows]

    def extend(self, embedded: Tensor) -> Tensor:
        self._mask = nn.functional.pad(self._mask, (0, embedded.shape[1]), value=1)
        return self._run(embedded)

    def _run(self, embedded: Tensor) -> Tensor:
        places = (self._mask.cumsum(dim=1) - 1).clamp(min=0)[:, -embedded.shape[1] :]
        output = self._backbone(
            inputs_embeds=embedded,
            attention_mask=self._mask,
            position_ids=places,
            cache=self._cache,
            use_cache=True,
        )
        self._cache = output.cache
        return output.last_hidden_state
