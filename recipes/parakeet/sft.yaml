# accelerate launch -m apgrpo_hf.train --config parakeet/sft --dataset_name DATASET --output_dir RUN
#
# Supervised fine-tuning on the training clips that have a transcript. It suits other CTC models too.
method: sft
model_name_or_path: nvidia/parakeet-ctc-0.6b
dataset_name: data/sjtu-pd
output_dir: runs/parakeet-sft
seed: 0

lora_r: 16
lora_alpha: 32
augment: true

per_device_train_batch_size: 4
train_sampling_strategy: group_by_length
learning_rate: 3.0e-4
lr_scheduler_type: linear
warmup_steps: 0.1
num_train_epochs: 3
metric_for_best_model: wer
