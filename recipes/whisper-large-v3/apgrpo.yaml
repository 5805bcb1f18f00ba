# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config whisper-large-v3/apgrpo corpora/torgo
extends: base/apgrpo
model_name_or_path: runs/{dataset}/whisper-large-v3-sft
output_dir: runs/{dataset}/whisper-large-v3-apgrpo
