# accelerate launch -m apgrpo_hf.train --config ras/placeholders --dataset_name DATASET
#
# RAS's first stage with the paper's settings, for LibriSpeech or TALCS: the whole decoder learns to write <ph>.
method: placeholders
model_name_or_path: openai/whisper-tiny
dataset_name: data/librispeech
output_dir: runs/{dataset}/ras-placeholders
seed: 0

use_peft: false
freeze_encoder: true

per_device_train_batch_size: 64
learning_rate: 1.0e-5
lr_scheduler_type: linear
warmup_steps: 1000
num_train_epochs: 8
metric_for_best_model: ras
