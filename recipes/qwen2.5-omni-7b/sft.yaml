# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config qwen2.5-omni-7b/sft corpora/torgo
extends: base/sft
model_name_or_path: Qwen/Qwen2.5-Omni-7B
output_dir: runs/{dataset}/qwen2.5-omni-7b-sft
