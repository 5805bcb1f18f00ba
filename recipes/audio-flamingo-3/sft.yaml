# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config audio-flamingo-3/sft corpora/torgo
extends: base/sft
model_name_or_path: nvidia/audio-flamingo-3-hf
output_dir: runs/{dataset}/audio-flamingo-3-sft
