# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config qwen2.5-omni-7b/sft corpora/adresso
# after: apgrpo prepare adresso SOURCE data/adresso --anchor-model openai/whisper-large-v3 --transcripts FOLDER
#
# ADReSSo ships no transcripts. Without your own, skip SFT and give AP-GRPO the backbone as --model_name_or_path.
dataset_name: data/adresso
