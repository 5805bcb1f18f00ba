# accelerate launch --config_file recipes/accelerate_configs/ddp.yaml -m apgrpo_hf.train --config RECIPE
#
# A whole copy of model and optimizer on each GPU. Change their number with --num_processes.
compute_environment: LOCAL_MACHINE
num_machines: 1
distributed_type: MULTI_GPU
use_cpu: false
num_processes: 3
