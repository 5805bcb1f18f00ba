# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config gemma-2b/sft
#
# Teaches Gemma 2B to transcribe audio tokens. The mixture, learning rate, schedule and dropout are the paper's.
method: sft
model_name_or_path: google/gemma-2b
codebook: runs/codebook
dataset_name: data/sap
extra_datasets: [data/librispeech]
dataset_weights: [30, 70]
output_dir: runs/{dataset}/gemma-2b-sft
seed: 0

use_peft: false
bf16: true
activation_checkpointing: true
input_dropout: 0.05

per_device_train_batch_size: 8
gradient_accumulation_steps: 2
learning_rate: 5.0e-6
lr_scheduler_type: cosine
warmup_steps: 0.02
num_train_epochs: 3
eval_strategy: steps
eval_steps: 0.125
save_strategy: steps
save_steps: 0.125
