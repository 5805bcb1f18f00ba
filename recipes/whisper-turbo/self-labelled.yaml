# accelerate launch -m apgrpo_hf.train --config whisper-turbo/self-labelled --dataset_name DATASET --output_dir RUN
#
# Self-training for a Whisper that is the dataset's anchor model. From distorted clips it learns a person's
# transcript where there is one, and elsewhere what it heard in the clean clip before this epoch.
extends: whisper-turbo/few-transcripts
method: self-training
output_dir: runs/whisper-turbo-self-labelled

use_transcripts: true
listen_again: true
least_change: 0.01
spec_augment_strength: 0.6
