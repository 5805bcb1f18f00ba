# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config qwen2.5-omni-7b/apgrpo corpora/torgo ablations/fixed-mu --output_dir RUN
#
# μ stays at 1.
extends: ablations/published
mu_learning_rate: 0
