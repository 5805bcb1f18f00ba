# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config qwen2.5-omni-7b/apgrpo corpora/torgo
extends: base/apgrpo
model_name_or_path: runs/{dataset}/qwen2.5-omni-7b-sft
output_dir: runs/{dataset}/qwen2.5-omni-7b-apgrpo
