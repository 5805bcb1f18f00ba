# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config gemma-2b/ppo-gamma-0.5
extends: gemma-2b/ppo-gamma-1
output_dir: runs/{dataset}/gemma-2b-ppo-gamma-0.5
reward_settings: {meaning: {gamma: 0.5}}
