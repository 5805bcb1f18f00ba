# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config qwen2.5-omni-7b/sft corpora/sjtu-pd
# after: apgrpo prepare sjtu-pd SOURCE data/sjtu-pd --anchor-model openai/whisper-large-v3 --download
dataset_name: data/sjtu-pd
