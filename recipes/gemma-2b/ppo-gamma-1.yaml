# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config gemma-2b/ppo-gamma-1
#
# PPO on gamma * MP + ln(1 - WER), after gemma-2b/sft. The reward is the paper's; the other values are ours.
method: ppo
model_name_or_path: runs/{dataset}/gemma-2b-sft
dataset_name: data/sap
output_dir: runs/{dataset}/gemma-2b-ppo-gamma-1
seed: 0

use_peft: false
bf16: true
activation_checkpointing: true

reward_funcs: [meaning]
reward_settings: {meaning: {gamma: 1}}
num_generations: 4
num_ppo_epochs: 2
beta: 0.02

per_device_train_batch_size: 2
gradient_accumulation_steps: 8
learning_rate: 1.0e-6
warmup_steps: 0.02
num_train_epochs: 1
eval_strategy: steps
eval_steps: 0.125
save_strategy: steps
save_steps: 0.125
