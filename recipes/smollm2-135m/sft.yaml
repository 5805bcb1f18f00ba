# accelerate launch -m apgrpo_hf.train --config smollm2-135m/sft --codebook CODEBOOK --dataset_name DATASET
#
# Teaches a small text model a small vocabulary from audio tokens, on two cores.
method: sft
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: runs/{dataset}/smollm2-sft
seed: 0

dtype: float32
lora_r: 16
lora_alpha: 32
input_dropout: 0.05

per_device_train_batch_size: 8
learning_rate: 1.0e-3
lr_scheduler_type: cosine
warmup_steps: 0.05
num_train_epochs: 5
