"""Describes a pair of evidence models, and checks them, before any weights load."""

import logging
from dataclasses import replace
from string import ascii_lowercase

from transformers import AutoConfig, AutoTokenizer
from transformers.models.auto.modeling_auto import MODEL_FOR_CTC_MAPPING_NAMES

from apgrpo_hf import checkpoints
from apgrpo_hf.dataset.manifest import EvidenceSource
from apgrpo_hf.errors import InputError
from apgrpo_hf.evidence import whisperx
from apgrpo_hf.spelling import espeak
from apgrpo_hf.spelling.inventory import MAX_COLUMNS, language_columns

PHONEME_MODEL, LETTER_MODEL = "facebook/wav2vec2-lv-60-espeak-cv-ft", "facebook/wav2vec2-base-960h"
logger = logging.getLogger(__name__)

# Any phoneme inventory has some of these; an alphabet has one or two at most.
_IPA_ONLY = set("əɪʊʃʒɹɾɔɛɑʌθðŋɡ")
_WRITTEN_IN_PLAIN_LATIN = ("en", "id", "la", "ms", "sn", "so", "sw", "tl")
_ENGLISH_CORPORA = ("960h", "librispeech", "ls960")


def default_ctc_model(language: str) -> str:
    try:
        checkpoints.config_path(PHONEME_MODEL)
    except InputError as error:
        if language != "en":
            raise
        logger.warning("%s\nUsing %s, which hears letters, in its place.", error, LETTER_MODEL)
        return LETTER_MODEL
    return PHONEME_MODEL


def describe_source(
    anchor_model: str, ctc_model: str | None, language: str, aligner: str = "ctc"
) -> EvidenceSource:
    if aligner == "whisperx":
        whisperx.require_installed()
    ctc_model = ctc_model or default_ctc_model(language)
    if checkpoints.read_config(ctc_model).get("model_type") not in MODEL_FOR_CTC_MAPPING_NAMES:
        raise InputError(f"{ctc_model} is not a CTC model.")
    config = AutoConfig.from_pretrained(ctc_model)
    # Only the vocabulary is wanted; a phoneme tokenizer would otherwise look for a system espeak.
    tokenizer = AutoTokenizer.from_pretrained(ctc_model, do_phonemize=False)
    names = {index: unit for unit, index in tokenizer.get_vocab().items()}
    units = [names.get(index, "<unused>") for index in range(config.vocab_size)]
    phonemes = len(_IPA_ONLY.intersection(units)) >= 5
    # A phoneme model may list a word delimiter that it was never taught to write.
    separators = ("|", " ") if not phonemes or tokenizer.init_kwargs.get("word_delimiter_token") else ()
    delimiter = next((units.index(unit) for unit in separators if unit in units), None)
    source = EvidenceSource(
        anchor_model=checkpoints.portable_name(anchor_model),
        anchor_revision=checkpoints.revision(anchor_model),
        ctc_model=checkpoints.portable_name(ctc_model),
        ctc_revision=checkpoints.revision(ctc_model),
        language=language,
        units=units,
        # transformers trains the padding token as the CTC blank.
        blank=tokenizer.pad_token_id,
        delimiter=delimiter,
        phonemes=phonemes,
    )
    _check_coverage(source)
    if source.phonemes and len(units) > MAX_COLUMNS:
        columns = language_columns(units, source.blank, delimiter, language)
        kept = [units[column] for column in columns]
        source = replace(
            source, units=kept, columns=columns, blank=0, delimiter=None if delimiter is None else 1
        )
    return replace(source, whisperx=_whisperx_settings(source)) if aligner == "whisperx" else source


def _whisperx_settings(source: EvidenceSource) -> dict[str, str | None]:
    """WhisperX aligns letters. Beside phoneme evidence it runs a model of its own."""
    own = LETTER_MODEL if source.language == "en" else None
    return {"version": whisperx.VERSION, "model": own if source.phonemes else source.ctc_model}


def _check_coverage(source: EvidenceSource) -> None:
    if source.phonemes:
        espeak.backend(source.language)
        return
    letters = set(source.alphabet().sounds)
    if sum(len(letter) > 1 for letter in letters) > len(letters) / 4:
        raise InputError(f"{source.ctc_model} must write single letters or IPA phonemes, and does neither.")
    is_plain_latin = {letter for letter in letters if letter.isalpha()} <= set(ascii_lowercase)
    if source.language == "en":
        is_covered = set(ascii_lowercase) <= letters
    else:
        is_english = any(corpus in source.ctc_model.lower() for corpus in _ENGLISH_CORPORA)
        is_covered = not is_english and (not is_plain_latin or source.language in _WRITTEN_IN_PLAIN_LATIN)
    if not is_covered:
        raise InputError(
            f"{source.ctc_model} does not cover the language {source.language!r}. Give another --ctc-model."
        )
