# accelerate launch -m apgrpo_hf.train --config parakeet/apgrpo --dataset_name DATASET --output_dir RUN
#
# AP-GRPO with no transcript. The policy hears distorted clips, and is judged by the evidence of clean ones.
extends: parakeet/sft
method: grpo
output_dir: runs/parakeet-apgrpo

reward_funcs: [default]
num_generations: 8
temperature: 0.8
anchor_sample: true
scale_rewards: group
beta: 0
mu: 0
mu_learning_rate: 0

num_train_epochs: 2
metric_for_best_model: reward
