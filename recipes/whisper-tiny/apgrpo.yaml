# accelerate launch -m apgrpo_hf.train --config whisper-tiny/apgrpo --dataset_name DATASET --output_dir RUN
#
# AP-GRPO with no transcript, in training or in the choice of checkpoint. docs/results.md has its figures.
method: grpo
model_name_or_path: openai/whisper-tiny
dataset_name: data/sjtu-pd
output_dir: runs/whisper-tiny-apgrpo
seed: 0

lora_r: 16
lora_alpha: 32
lora_target_modules: encoder
padding_stride: 12

reward_funcs: [default, consensus]
num_generations: 8
temperature: 0.8
anchor_sample: true
scale_rewards: none
beta: 0
mu: 0
mu_learning_rate: 0

per_device_train_batch_size: 8
learning_rate: 1.5e-4
lr_scheduler_type: linear
warmup_steps: 0.05
num_train_epochs: 3
metric_for_best_model: reward
