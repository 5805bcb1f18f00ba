# accelerate launch -m apgrpo_hf.train --config ras/small-placeholders --dataset_name DATASET
#
# RAS's first stage for a few hundred clips and two cores.
extends: ras/small-sft
method: placeholders
output_dir: runs/{dataset}/ras-small-placeholders

placeholder_for_each: word
transcript_share: 0.7
