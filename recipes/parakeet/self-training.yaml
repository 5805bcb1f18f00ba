# accelerate launch -m apgrpo_hf.train --config parakeet/self-training --dataset_name DATASET --output_dir RUN
#
# The control for AP-GRPO: plain fine-tuning on the anchor model's transcripts.
extends: parakeet/sft
method: self-training
output_dir: runs/parakeet-self-training

num_train_epochs: 2
eval_strategy: "no"
metric_for_best_model: last
