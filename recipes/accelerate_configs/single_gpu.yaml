# accelerate launch --config_file recipes/accelerate_configs/single_gpu.yaml -m apgrpo_hf.train --config RECIPE
#
# One process on the first visible GPU.
compute_environment: LOCAL_MACHINE
num_machines: 1
distributed_type: 'NO'
use_cpu: false
num_processes: 1
