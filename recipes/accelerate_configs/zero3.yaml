# accelerate launch --config_file recipes/accelerate_configs/zero3.yaml -m apgrpo_hf.train --config RECIPE
#
# The weights are sharded too, but gathered while sampling, so each GPU must still fit the whole model.
compute_environment: LOCAL_MACHINE
num_machines: 1
distributed_type: DEEPSPEED
use_cpu: false
num_processes: 3
deepspeed_config:
  zero_stage: 3
  zero3_init_flag: false
  offload_optimizer_device: none
  offload_param_device: none
  deepspeed_multinode_launcher: standard
  # Taken from the recipe.
  gradient_accumulation_steps: auto
  gradient_clipping: auto
