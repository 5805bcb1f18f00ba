# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config base/apgrpo --model_name_or_path SFT_RUN --output_dir RUN
#
# The paper's second stage: one epoch of AP-GRPO on the SFT adapter. Training reads no transcript.
extends: base/sft
method: grpo

reward_funcs: [default]
num_generations: 8
temperature: 0.8
beta: 0.02

per_device_train_batch_size: 2
gradient_accumulation_steps: 2
learning_rate: 2.0e-5
num_train_epochs: 1
metric_for_best_model: reward
