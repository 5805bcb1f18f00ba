# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config qwen2.5-omni-7b/sft corpora/torgo
# after: apgrpo prepare torgo SOURCE data/torgo --anchor-model openai/whisper-large-v3 --pseudo-sentences
dataset_name: data/torgo
clips: pseudo-sentences
