# accelerate launch -m apgrpo_hf.train --config judge/train --dataset_name PAIRS.csv --output_dir JUDGE
#
# Fine-tunes the meaning judge on your own labels, and reports its AUC on pairs that it has not seen.
method: judge
model_name_or_path: MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli
output_dir: runs/judge
seed: 0

held_out_share: 0.25
per_device_train_batch_size: 8
learning_rate: 1.0e-5
warmup_steps: 0.1
num_train_epochs: 2
