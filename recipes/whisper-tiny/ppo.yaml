# accelerate launch -m apgrpo_hf.train --config whisper-tiny/ppo --dataset_name DATASET --output_dir RUN
#
# PPO on gamma * MP + ln(1 - WER), for two cores. It needs transcripts.
extends: whisper-tiny/sft
method: ppo
output_dir: runs/whisper-tiny-ppo

reward_funcs: [meaning]
reward_settings: {meaning: {gamma: 1}}
num_generations: 4
num_ppo_epochs: 2
beta: 0.02

learning_rate: 1.0e-4
num_train_epochs: 2
metric_for_best_model: reward
