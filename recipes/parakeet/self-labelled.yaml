# accelerate launch -m apgrpo_hf.train --config parakeet/self-labelled --dataset_name DATASET --output_dir RUN
#
# Self-training for a model that made the dataset's evidence itself. From heavily distorted clips it learns a
# person's transcript where there is one, and elsewhere what it heard in the clean clip before this epoch.
extends: parakeet/sft
method: self-training
output_dir: runs/parakeet-self-labelled

use_transcripts: true
listen_again: true
least_change: 0.01
augment: false
spec_augment: true

learning_rate: 6.0e-4
num_train_epochs: 7
metric_for_best_model: last
