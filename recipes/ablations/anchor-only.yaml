# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config qwen2.5-omni-7b/apgrpo corpora/torgo ablations/anchor-only --output_dir RUN
#
# The gate without the phonetic spans.
extends: ablations/published
reward_settings: {published: {span_weight: 0}}
