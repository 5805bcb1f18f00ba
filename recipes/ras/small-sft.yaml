# accelerate launch -m apgrpo_hf.train --config ras/small-sft --dataset_name DATASET
#
# The control for abstention, for two cores: plain fine-tuning on the same noisy audio.
extends: whisper-tiny/sft
output_dir: runs/{dataset}/ras-small-sft

lora_target_modules: all
# Half of the clips are at 0 dB, where there is most to learn.
snr: [clean, 10, 5, 0, 0, 0]
learning_rate: 2.0e-4
eval_strategy: steps
eval_steps: 0.5
metric_for_best_model: ras
