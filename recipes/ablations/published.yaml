# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config qwen2.5-omni-7b/apgrpo corpora/torgo ablations/published --output_dir RUN
#
# The paper's reward as we read it: log g + R_inter.
reward_funcs: [published]
