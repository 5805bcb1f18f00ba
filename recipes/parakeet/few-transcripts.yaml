# accelerate launch -m apgrpo_hf.train --config parakeet/few-transcripts --dataset_name DATASET --output_dir RUN
#
# SFT on a handful of transcripts, from lightly distorted clips.
extends: parakeet/sft
output_dir: runs/parakeet-few-transcripts

augment: false
spec_augment: true
spec_augment_strength: 0.4

num_train_epochs: 6
metric_for_best_model: last
