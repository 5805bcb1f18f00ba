# accelerate launch --config_file recipes/accelerate_configs/cpu.yaml -m apgrpo_hf.train --config RECIPE
#
# One process on the CPU, even where there is a GPU.
compute_environment: LOCAL_MACHINE
num_machines: 1
distributed_type: 'NO'
use_cpu: true
num_processes: 1
