# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config qwen2.5-omni-7b/apgrpo corpora/torgo ablations/published --output_dir RUN
#
# The paper's reward and update as we read them: R = log g + R_inter, and A = z(R) + mu z(g).
reward_funcs: [published]
scale_rewards: group
anchor_sample: false
mu: 1
mu_learning_rate: 0.1
