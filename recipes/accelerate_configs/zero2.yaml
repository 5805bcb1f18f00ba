# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config RECIPE
#
# The default for several GPUs: gradients and optimizer are sharded. Change their number with --num_processes.
compute_environment: LOCAL_MACHINE
num_machines: 1
distributed_type: DEEPSPEED
use_cpu: false
num_processes: 3
deepspeed_config:
  zero_stage: 2
  zero3_init_flag: false
  offload_optimizer_device: none
  offload_param_device: none
  deepspeed_multinode_launcher: standard
  # Taken from the recipe.
  gradient_accumulation_steps: auto
  gradient_clipping: auto
