"""Makes a stand-in phoneme model, for machines that cannot download wav2vec2-lv-60-espeak-cv-ft.

    python benchmarks/phoneme_head.py DATASET OUTPUT

It fits a linear CTC head on the frozen first layers of wav2vec2-base-960h. DATASET is SJTU-PD, of which it
learns from emma alone, so that the other speakers stay unseen for reward_ranking.py. OUTPUT was fitted to a
patient's speech: keep it outside the repository.
"""

import argparse
import json
from pathlib import Path

import torch
from rapidfuzz.distance import Levenshtein
from tqdm import tqdm, trange
from transformers import AutoFeatureExtractor, Wav2Vec2ForCTC, Wav2Vec2PhonemeCTCTokenizer

from apgrpo_hf.dataset.reading import PreparedDataset, waveform
from apgrpo_hf.evidence.source import LETTER_MODEL
from apgrpo_hf.spelling.alphabet import Alphabet
from apgrpo_hf.spelling.inventory import ENGLISH_PHONES
from apgrpo_hf.spelling.words import spoken_words

# The top layers have already turned sounds into letters.
LAYERS, EPOCHS, BATCH = 10, 40, 8
# With other languages' phones, as the real model has, so that only some of the outputs are stored.
UNITS = ["<pad>", "<s>", "</s>", "<unk>", *ENGLISH_PHONES, *"ʁχɲøyʂɕʑɟçβɣɯɨœ"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    args.output.mkdir(parents=True)
    torch.manual_seed(0)
    dataset, alphabet = PreparedDataset.open(args.dataset), Alphabet(UNITS, 0, None, True, "en")
    extractor = AutoFeatureExtractor.from_pretrained(LETTER_MODEL)
    model = Wav2Vec2ForCTC.from_pretrained(
        LETTER_MODEL, num_hidden_layers=LAYERS, vocab_size=len(UNITS), ignore_mismatched_sizes=True
    )

    @torch.no_grad()
    def example(row):
        inputs = extractor(waveform(row), sampling_rate=16_000, return_tensors="pt")
        labels = torch.tensor(alphabet.labels(spoken_words(row["text"])))
        return model.wav2vec2(**inputs).last_hidden_state[0], labels[labels != alphabet.unknown]

    training = [example(row) for row in tqdm(dataset.split("train")) if row["speaker"] == "emma"]
    optimizer = torch.optim.AdamW(model.lm_head.parameters(), 2e-2, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, EPOCHS)
    for _ in trange(EPOCHS):
        for batch in torch.randperm(len(training)).split(BATCH):
            states, labels = zip(*(training[index] for index in batch), strict=True)
            log_probs = model.lm_head(torch.nn.utils.rnn.pad_sequence(states)).log_softmax(dim=-1)
            lengths = [*map(len, states)], [*map(len, labels)]
            optimizer.zero_grad()
            torch.nn.functional.ctc_loss(log_probs, torch.cat(labels), *lengths).backward()
            optimizer.step()
        schedule.step()

    others = [example(row) for row in dataset.split("validation") if row["speaker"] != "emma"]
    paths = (model.lm_head(states).argmax(dim=-1).unique_consecutive() for states, _ in others)
    errors = sum(
        Levenshtein.distance(path[path != 0].tolist(), labels.tolist())
        for path, (_, labels) in zip(paths, others, strict=True)
    )
    print(f"Phone error rate on other speakers: {errors / sum(len(labels) for _, labels in others):.3f}")
    vocabulary = args.output / "vocab.json"
    vocabulary.write_text(json.dumps({unit: index for index, unit in enumerate(UNITS)}))
    for part in (model, extractor, Wav2Vec2PhonemeCTCTokenizer(str(vocabulary), do_phonemize=False)):
        part.save_pretrained(args.output)


if __name__ == "__main__":
    main()
