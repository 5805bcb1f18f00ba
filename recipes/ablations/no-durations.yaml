# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config qwen2.5-omni-7b/apgrpo corpora/torgo ablations/no-durations --output_dir RUN
#
# Each sound is one step of the path.
extends: ablations/published
reward_settings: {published: {durations: none}}
