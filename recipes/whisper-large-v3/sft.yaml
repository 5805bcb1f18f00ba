# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config whisper-large-v3/sft corpora/torgo
extends: base/sft
model_name_or_path: openai/whisper-large-v3
output_dir: runs/{dataset}/whisper-large-v3-sft
