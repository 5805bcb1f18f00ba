# accelerate launch -m apgrpo_hf.train --config ras/small-grpo --dataset_name DATASET
#
# RAS's second stage for a few hundred clips and two cores.
extends: ras/small-sft
method: grpo
model_name_or_path: runs/{dataset}/ras-small-placeholders
output_dir: runs/{dataset}/ras-small-grpo

reward_funcs: [ras]
num_generations: 8
temperature: 1.0
top_p: 0.95
scale_rewards: none
beta: 0.01
kl_target: 3
kl_rate: 0.2
kl_interval: 5

learning_rate: 1.0e-4
num_train_epochs: 5
eval_steps: 0.2
