# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config qwen2.5-omni-7b/apgrpo corpora/torgo ablations/no-smoothing --output_dir RUN
#
# No confusion matrix.
extends: ablations/published
reward_settings: {published: {smoothing: false}}
