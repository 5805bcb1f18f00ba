"""How closely transcripts rebuild what was said."""

from collections import Counter
from collections.abc import Sequence

import jiwer
import sacrebleu

from apgrpo_hf.metrics.function_words import FUNCTION_WORDS
from apgrpo_hf.metrics.normaliser import join_characters, paired_words
from apgrpo_hf.metrics.word_errors import count_word_errors

ERROR_KINDS = ("substitutions", "deletions", "insertions")
_KIND_OF = dict(zip(("substitute", "delete", "insert"), ERROR_KINDS, strict=True))


def reconstruction(
    predictions: Sequence[str], references: Sequence[str], language: str = "en", normaliser: str = "spoken"
) -> dict[str, float]:
    """Rates are fractions, pooled over clips. With no reference word at all, they divide by 1."""
    if len(predictions) != len(references) or not len(references):
        raise ValueError(f"Got {len(predictions)} predictions for {len(references)} references.")
    pairs = [
        paired_words(*texts, language, normaliser) for texts in zip(references, predictions, strict=True)
    ]
    said, written = ([" ".join(words) for words in side] for side in zip(*pairs, strict=True))
    words = jiwer.process_words(said, written)
    function_words = FUNCTION_WORDS if language == "en" else frozenset()
    errors: Counter[str] = Counter()
    shared = content = 0
    for reference, prediction, chunks in zip(
        words.references, words.hypotheses, words.alignments, strict=True
    ):
        wrong = []
        for chunk in chunks:
            if chunk.type == "insert":
                wrong += [(chunk.type, word) for word in prediction[chunk.hyp_start_idx : chunk.hyp_end_idx]]
            elif chunk.type != "equal":
                wrong += [(chunk.type, word) for word in reference[chunk.ref_start_idx : chunk.ref_end_idx]]
        errors.update(
            f"{'function' if word in function_words else 'content'}_{_KIND_OF[kind]}" for kind, word in wrong
        )
        wanted, given = (
            Counter(w for w in text if w not in function_words) for text in (reference, prediction)
        )
        shared, content = shared + (wanted & given).total(), content + wanted.total() + given.total()

    counts = count_word_errors(references, predictions, language, normaliser=normaliser)
    return {
        "wer": counts.wer,
        "capped_wer": counts.capped_wer,
        "cer": float(jiwer.cer(list(map(join_characters, said)), list(map(join_characters, written)))),
        "bleu4": min(sacrebleu.corpus_bleu(written, [said], force=True).score / 100, 1.0),
        "content_f1": 2 * shared / content if content else 1.0,
        **{name: errors[name] for kind in ERROR_KINDS for name in (f"content_{kind}", f"function_{kind}")},
    }
