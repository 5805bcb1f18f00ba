# accelerate launch --config_file recipes/accelerate_configs/zero2.yaml -m apgrpo_hf.train --config qwen2.5-omni-7b/apgrpo corpora/torgo ablations/bertscore --output_dir RUN
#
# A sentence-level reward in place of anchors and spans. It needs transcripts.
extends: ablations/published
reward_funcs: [bertscore]
