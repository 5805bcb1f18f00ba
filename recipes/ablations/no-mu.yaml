# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config qwen2.5-omni-7b/apgrpo corpora/torgo ablations/no-mu --output_dir RUN
#
# Coverage counts only inside the reward.
extends: ablations/published
mu: 0
mu_learning_rate: 0
