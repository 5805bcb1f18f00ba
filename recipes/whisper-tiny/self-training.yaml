# accelerate launch -m apgrpo_hf.train --config whisper-tiny/self-training --dataset_name DATASET --output_dir RUN
#
# The control for AP-GRPO: plain fine-tuning on the anchor model's transcripts.
extends: whisper-tiny/sft
method: self-training
output_dir: runs/whisper-tiny-self-training

eval_strategy: "no"
metric_for_best_model: last
