"""Finds a model's family, checks what needs no weights, and loads it as a policy."""

from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from safetensors import SafetensorError
from transformers import AutoTokenizer
from transformers.models.auto.modeling_auto import MODEL_FOR_CTC_MAPPING_NAMES

from apgrpo_hf.errors import InputError
from apgrpo_hf.hardware.devices import best_device
from apgrpo_hf.models.checkpoint import CODEBOOK_SETTINGS, Checkpoint
from apgrpo_hf.models.run import Lineage, Run
from apgrpo_hf.models.weights import load_model
from apgrpo_hf.policies.abilities import Abstains, HearsFrames
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.shortcuts import BFLOAT16, frozen, shortcuts
from apgrpo_hf.policies.tempo import own_extractor

# By `model_type`. A family's model code takes seconds to import, so it waits until it is wanted.
FAMILIES = {
    "whisper": "whisper.policy.WhisperPolicy",
    "qwen2_5_omni": "audio_lm.qwen_omni.QwenOmniPolicy",
    "qwen2_5_omni_thinker": "audio_lm.qwen_omni.QwenOmniPolicy",
    "audioflamingo3": "audio_lm.audio_flamingo.AudioFlamingoPolicy",
    "qwen3_asr": "audio_lm.qwen.Qwen3ASRPolicy",
    "qwen2_audio": "audio_lm.qwen.Qwen2AudioPolicy",
    "voxtral": "audio_lm.voxtral.VoxtralPolicy",
    "granite_speech": "audio_lm.granite.GraniteSpeechPolicy",
    **dict.fromkeys(MODEL_FOR_CTC_MAPPING_NAMES, "ctc.policy.CTCPolicy"),
}
_TEXT_MODELS = "text_lm.policy.CausalLMPolicy"


def has_family(config: dict[str, Any]) -> bool:
    architectures = config.get("architectures") or ()
    is_text_model = any(each.endswith(("ForCausalLM", "LMHeadModel")) for each in architectures)
    return config.get("model_type") in FAMILIES or is_text_model


def family_of(config: dict[str, Any], name: str) -> type[Policy]:
    kind = config.get("model_type", "")
    if not has_family(config):
        raise InputError(
            f"{name} is a {kind} model. The supported families: Whisper, CTC models such as Parakeet and "
            "wav2vec2, Qwen2.5-Omni, Qwen2-Audio, Qwen3-ASR, Audio Flamingo 3, Voxtral, Granite Speech, and "
            "causal language models."
        )
    module, _, policy = FAMILIES.get(kind, _TEXT_MODELS).rpartition(".")
    return getattr(import_module(f"{__package__}.{module}"), policy)


@dataclass(frozen=True)
class ModelFacts:
    """All that checks may ask of a model, and all known before its weights load."""

    name: str
    family: type[Policy]
    language: str
    lineage: Lineage
    processor: Any

    @classmethod
    def of(cls, policy: Policy) -> ModelFacts:
        return cls(policy.model.name_or_path, type(policy), policy.language, policy.lineage, policy.processor)

    @property
    def has_placeholder(self) -> bool:
        return issubclass(self.family, Abstains) and self.family.placeholder_in(self.processor) is not None

    def refuse_keys(self, **settings: Any) -> None:
        refused = self.family.refused_keys
        if not self.family.takes_tempo(self.processor):
            refused = refused | {
                "tempo": "only a CTC model that hears a spectrogram, as Parakeet does, has one"
            }
        for key, reason in refused.items():
            if settings.get(key):
                raise InputError(f"{self.name} cannot take `{key}`: {reason}. Leave it out.")


class PolicySource:
    """A checkpoint that has passed the checks that need no weights."""

    def __init__(
        self, model: str | Path | Checkpoint, language: str | None = None, codebook: str | Path | None = None
    ) -> None:
        self.checkpoint = model if isinstance(model, Checkpoint) else Checkpoint(str(model))
        self.lineage = Lineage.of(self.checkpoint)
        self.language = language or self.lineage.language
        self.family = family_of(self.checkpoint.base.config, self.checkpoint.name)
        self._codebook = Checkpoint(str(codebook)) if codebook else None
        self._check_codebook()
        self._check_weights()
        self.family.check(self.checkpoint.base, self.language)

    def _check_weights(self) -> None:
        checkpoint, base, run = self.checkpoint, self.checkpoint.base, Run.read(self.checkpoint)
        checkpoint.require_whole_weights()
        base.require_whole_weights()
        if run and run.base_weights and base.is_local and run.base_weights != base.weights_fingerprint():
            raise InputError(
                f"{checkpoint.name} was trained on other weights than {base.name} holds now. "
                "Restore that model, or train again."
            )

    def _check_codebook(self) -> None:
        name = self.checkpoint.name
        needs_codebook = self.family.takes_codebook and not self.checkpoint.find(CODEBOOK_SETTINGS)
        if self._codebook and not needs_codebook:
            raise InputError(f"{name} hears already, so it takes no other codebook. Leave that out.")
        if needs_codebook and self.checkpoint.is_adapter:
            raise InputError(f"{name} is an adapter for text. Merge it into its model first.")
        if needs_codebook and not self._codebook:
            raise InputError(
                f"{name} is a text model. Train it to hear, with a `codebook` from `apgrpo fit-codebook`."
            )

    @cached_property
    def facts(self) -> ModelFacts:
        return ModelFacts(self.checkpoint.name, self.family, self.language, self.lineage, self.processor())

    def processor(self) -> Any:
        """The base model's, with whatever an adapter has changed in it."""
        checkpoint = self.checkpoint
        hearing = {"codebook": self._codebook or checkpoint} if self.family.takes_codebook else {}
        processor = self.family.load_processor(checkpoint.base, **hearing)
        if checkpoint.config.get("trainable_token_indices") and checkpoint.find("tokenizer.json"):
            processor.tokenizer = checkpoint.load(AutoTokenizer)
        if checkpoint.is_adapter and self.family.takes_tempo(processor):
            processor.feature_extractor = own_extractor(checkpoint)
        return processor

    def load(self, dtype: torch.dtype | str | None = None, **options: Any) -> Policy:
        """`options` go to the model's `from_pretrained`."""
        model = load_weights(
            self.family.model_class, self.checkpoint, dtype or self.family.usual_dtype, **options
        )
        policy = self.family(model, self.facts.processor, self.language)
        policy.lineage, policy.revision = self.lineage, self.checkpoint.base.revision
        return policy.eval()


def load_weights(model_class: Any, checkpoint: Checkpoint, dtype: torch.dtype | str, **options: Any) -> Any:
    """A model, or an adapter on its base and ready to train further."""
    base = checkpoint.base
    model = load_model(model_class, base.portable_name, revision=base.commit, dtype=dtype, **options)
    if not checkpoint.is_adapter:
        return model
    try:
        return PeftModel.from_pretrained(
            model, checkpoint.name, revision=checkpoint.revision, is_trainable=True, torch_device="cpu"
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"The adapter's weights in {checkpoint.name} are damaged: {error}") from error


def load_policy(
    name: str | Path,
    language: str | None = None,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str = "cpu",
    codebook: str | Path | None = None,
    revision: str | None = None,
) -> Policy:
    """Load a model as a policy, which is what the trainers train. An adapter comes ready to train further.

    Args:
        name: A Hub id, a model's folder or a run's folder.
        language: A code such as `en`. By default the run's own, or else English.
        dtype: By default float32 for Whisper and CTC models, and for any other model as it is stored.
        device: Where to put it.
        codebook: For a text model that has not been trained to hear yet.
        revision: A branch, tag or commit on the Hub.

    Example:
        ```python
        import soundfile

        from apgrpo_hf import load_policy

        policy = load_policy("nvidia/parakeet-ctc-0.6b")
        samples, _ = soundfile.read("recordings/clip00.wav", dtype="float32")  # 16 kHz, mono
        print(policy.texts(policy.sample([samples], group_size=4, temperature=0.8, seeds=[0])))
        ```
    """
    return PolicySource(Checkpoint(str(name), revision), language, codebook).load(dtype).to(device)


def as_policy(model: Any, processor: Any = None, language: str | None = None) -> Policy:
    """Wrap a loaded `transformers` or PEFT model. Without a `processor`, its checkpoint gives one."""
    bare = model.get_base_model() if isinstance(model, PeftModel) else model
    name, config = bare.name_or_path, bare.config.to_dict() | {"architectures": [type(bare).__name__]}
    if processor is None and not name:
        raise InputError("The model was not loaded from a checkpoint, so give its `processing_class`.")
    lineage = Lineage.of(Checkpoint(name)) if name else Lineage(name)
    language = language or lineage.language
    if processor is None:
        processor = PolicySource(name, language).processor()
    policy = family_of(config, name)(model, processor, language)
    policy.lineage = lineage
    return policy


def load_for_inference(source: PolicySource, device: torch.device | str | None = None) -> Policy:
    device = torch.device(device or best_device())
    is_rounded = BFLOAT16 in shortcuts(source.checkpoint.base.config, device)
    dtype: torch.dtype | str | None = None
    if is_rounded and not issubclass(source.family, HearsFrames):
        dtype = "auto" if source.checkpoint.is_adapter else torch.bfloat16
    policy = source.load(dtype).to(device)
    policy.usage = replace(policy.usage, padding_stride=policy.usual_padding_stride)
    policy.model = frozen(policy.model, is_rounded=is_rounded)
    return policy
