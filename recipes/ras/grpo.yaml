# accelerate launch -m apgrpo_hf.train --config ras/grpo --dataset_name DATASET
#
# RAS's second stage with the paper's settings. The one epoch, and validating eight times in it, are ours.
method: grpo
model_name_or_path: runs/{dataset}/ras-placeholders
dataset_name: data/librispeech
output_dir: runs/{dataset}/ras-grpo
seed: 0

use_peft: false

reward_funcs: [ras]
num_generations: 8
temperature: 0.7
top_p: 0.95
beta: 0.2
kl_target: 30
kl_rate: 0.02
kl_interval: 50

per_device_train_batch_size: 16
gradient_accumulation_steps: 4
learning_rate: 2.0e-6
num_train_epochs: 1
eval_strategy: steps
eval_steps: 0.125
save_strategy: steps
save_steps: 0.125
metric_for_best_model: ras
