# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config base/sft --model_name_or_path MODEL --output_dir RUN
#
# The paper's first stage, sized for three 80 GB GPUs. docs/paper.md says which values are ours.
method: sft
dataset_name: data/sjtu-pd
seed: 0

dtype: bfloat16
bf16: true
activation_checkpointing: true
lora_r: 16
lora_alpha: 32
lora_target_modules: decoder

per_device_train_batch_size: 4
gradient_accumulation_steps: 1
learning_rate: 1.0e-4
lr_scheduler_type: linear
warmup_steps: 0.05
num_train_epochs: 3
eval_strategy: steps
eval_steps: 0.125
save_strategy: steps
save_steps: 0.125
metric_for_best_model: wer
