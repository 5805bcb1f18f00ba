# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config audio-flamingo-3/apgrpo corpora/torgo
extends: base/apgrpo
model_name_or_path: runs/{dataset}/audio-flamingo-3-sft
output_dir: runs/{dataset}/audio-flamingo-3-apgrpo
