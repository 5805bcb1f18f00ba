"""Describes the evidence models, and checks them, before any weights load."""

from collections.abc import Sequence
from dataclasses import replace

from transformers.models.auto.modeling_auto import MODEL_FOR_CTC_MAPPING_NAMES

from apgrpo_hf.dataset.manifest import EvidenceSource
from apgrpo_hf.errors import InputError
from apgrpo_hf.evidence import whisperx
from apgrpo_hf.hardware.devices import best_device
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.policies.ctc.vocabulary import CTCProcessor, read_speller, require_letters
from apgrpo_hf.policies.loading import PolicySource
from apgrpo_hf.policies.shortcuts import shortcuts
from apgrpo_hf.spelling import espeak
from apgrpo_hf.spelling.inventory import MAX_COLUMNS, language_columns
from apgrpo_hf.spelling.subwords import Subwords

PHONEME_MODEL, LETTER_MODEL = "facebook/wav2vec2-lv-60-espeak-cv-ft", "facebook/wav2vec2-base-960h"


def default_ctc_model(language: str) -> str:
    return LETTER_MODEL if language == "en" else PHONEME_MODEL


def describe_source(
    anchor_models: Sequence[str], ctc_model: str | None, language: str, aligner: str = "ctc"
) -> EvidenceSource:
    if aligner == "whisperx":
        whisperx.require_installed()
    listeners = [PolicySource(name, language).checkpoint for name in anchor_models]
    first, *others = ([each.portable_name, each.fingerprint()] for each in listeners)
    if len({revision for _, revision in (first, *others)}) < len(listeners):
        raise InputError(f"The anchor models must differ, and are {', '.join(anchor_models)}.")
    ctc = Checkpoint(ctc_model or default_ctc_model(language))
    if ctc.base.config.get("model_type") not in MODEL_FOR_CTC_MAPPING_NAMES:
        raise InputError(f"{ctc.name} is not a CTC model.")
    speller = read_speller(CTCProcessor.load(ctc.base).tokenizer, ctc.base.config, language)
    if speller.alphabet.phonemes:
        espeak.backend(language)
    else:
        require_letters(speller, ctc.base.name, "Give another --ctc-model.")
    units, delimiter = speller.units, speller.delimiter
    sounds = [ctc.portable_name, ctc.fingerprint()]
    source = EvidenceSource(
        anchor_model=first[0],
        anchor_revision=first[1],
        ctc_model=sounds[0],
        ctc_revision=sounds[1],
        language=language,
        units=units,
        blank=speller.blank,
        delimiter=delimiter,
        phonemes=speller.alphabet.phonemes,
        subwords=speller.stored_tokenizer if isinstance(speller, Subwords) else None,
        other_anchor_models=others,
        shortcuts={
            revision: taken
            for model, (_, revision) in zip([*listeners, ctc], [first, *others, sounds], strict=True)
            if (taken := shortcuts(model.base.config, best_device()))
        },
    )
    if source.phonemes and len(units) > MAX_COLUMNS:
        columns = language_columns(units, source.blank, delimiter, language)
        kept = [units[column] for column in columns]
        source = replace(
            source, units=kept, columns=columns, blank=0, delimiter=None if delimiter is None else 1
        )
    return replace(source, whisperx=_whisperx_settings(source)) if aligner == "whisperx" else source


def _whisperx_settings(source: EvidenceSource) -> dict[str, str | None]:
    """WhisperX aligns letters. Beside other evidence it runs a model of its own."""
    own = LETTER_MODEL if source.language == "en" else None
    return {
        "version": whisperx.VERSION,
        "model": own if source.phonemes or source.subwords else source.ctc_model,
    }
