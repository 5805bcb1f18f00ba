# accelerate launch -m apgrpo_hf.train --config parakeet/self-taught --dataset_name DATASET --output_dir RUN
#
# AP-GRPO for a model that made the dataset's evidence itself. It learns to hear in heavily distorted clips what
# it hears in the clean ones, and listens to those again before each epoch.
extends: parakeet/apgrpo
output_dir: runs/parakeet-self-taught

listen_again: true
least_change: 0.01
augment: false
spec_augment: true

learning_rate: 6.0e-4
num_train_epochs: 7
eval_strategy: epoch
metric_for_best_model: last
