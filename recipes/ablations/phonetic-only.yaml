# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config qwen2.5-omni-7b/apgrpo corpora/torgo ablations/phonetic-only --output_dir RUN
#
# The spans without the gate, in the reward or through μ.
extends: ablations/published
reward_settings: {published: {gate_weight: 0}}
mu: 0
mu_learning_rate: 0
