# accelerate launch -m apgrpo_hf.train --config whisper-turbo/few-transcripts --dataset_name DATASET --output_dir RUN
#
# SFT on a handful of transcripts, from lightly distorted clips. It suits Whisper's other large models too.
method: sft
model_name_or_path: openai/whisper-large-v3-turbo
dataset_name: data/sjtu-pd
output_dir: runs/whisper-turbo-few-transcripts
seed: 0

lora_r: 16
lora_alpha: 32
lora_target_modules: encoder
padding_stride: 32
spec_augment: true
spec_augment_strength: 0.4

per_device_train_batch_size: 2
learning_rate: 1.5e-4
lr_scheduler_type: linear
warmup_steps: 0.1
num_train_epochs: 2
metric_for_best_model: last
