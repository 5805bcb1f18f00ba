"""Audio Flamingo 3 as a policy."""

from typing import Any

from transformers import AudioFlamingo3ForConditionalGeneration, AudioFlamingo3Processor

from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.policies.audio_lm.policy import AudioLanguageModelPolicy


class AudioFlamingoPolicy(AudioLanguageModelPolicy):
    model_class = AudioFlamingo3ForConditionalGeneration

    @classmethod
    def load_processor(cls, checkpoint: Checkpoint) -> Any:
        return checkpoint.load(AudioFlamingo3Processor)

    def conversation(self) -> list[dict[str, Any]]:
        request = self.processor.default_transcription_prompt
        return [{"role": "user", "content": [{"type": "text", "text": request}, {"type": "audio"}]}]

    def transcript(self, tokens: list[int]) -> str:
        """Without the 'The spoken content of the audio is "…".' that the model was taught to answer with."""
        return self.processor.decode([tokens], strip_prefix=True, skip_special_tokens=True)[0]
