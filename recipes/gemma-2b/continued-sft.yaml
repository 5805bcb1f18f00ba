# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config gemma-2b/continued-sft
#
# The control for PPO: more SFT, on the disordered speech alone.
extends: gemma-2b/sft
model_name_or_path: runs/{dataset}/gemma-2b-sft
output_dir: runs/{dataset}/gemma-2b-continued-sft
codebook: null
extra_datasets: null
dataset_weights: null

num_train_epochs: 1
