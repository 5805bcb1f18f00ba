# accelerate launch -m apgrpo_hf.train --config smollm2-135m/ppo --model_name_or_path SFT_RUN --dataset_name DATASET
method: ppo
output_dir: runs/{dataset}/smollm2-ppo
seed: 0

dtype: float32
reward_funcs: [meaning]
num_generations: 4
# After SFT the model is so sure of itself that cooler samples hardly differ.
temperature: 1.5
num_ppo_epochs: 2
beta: 0.02

per_device_train_batch_size: 8
learning_rate: 4.0e-4
warmup_steps: 0.05
num_train_epochs: 2
