# accelerate launch -m apgrpo_hf.train --config whisper-tiny/apgrpo --dataset_name DATASET --output_dir RUN
#
# AP-GRPO with no transcript, in training or in the choice of checkpoint.
method: grpo
model_name_or_path: openai/whisper-tiny
dataset_name: data/sjtu-pd
output_dir: runs/whisper-tiny-apgrpo
seed: 0

lora_r: 16
lora_alpha: 32
lora_target_modules: decoder

reward_funcs: [default]
num_generations: 8
temperature: 0.8
beta: 0.02

per_device_train_batch_size: 8
gradient_accumulation_steps: 2
learning_rate: 3.0e-4
lr_scheduler_type: linear
warmup_steps: 0.05
num_train_epochs: 4
metric_for_best_model: reward
