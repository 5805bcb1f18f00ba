# accelerate launch -m apgrpo_hf.train --config whisper-tiny/sft --dataset_name DATASET --output_dir RUN
#
# Supervised fine-tuning on the training clips that have a transcript.
method: sft
model_name_or_path: openai/whisper-tiny
dataset_name: data/sjtu-pd
output_dir: runs/whisper-tiny-sft
seed: 0

lora_r: 16
lora_alpha: 32
lora_target_modules: encoder
padding_stride: 12

per_device_train_batch_size: 8
learning_rate: 1.5e-4
lr_scheduler_type: linear
warmup_steps: 0.05
num_train_epochs: 4
metric_for_best_model: wer
