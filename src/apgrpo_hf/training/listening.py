"""Before each epoch, the model listens again to the clean clips, so that it teaches itself as it learns."""

import logging
from pathlib import Path
from typing import Any

import jiwer
from accelerate.utils import gather_object
from datasets import Dataset
from safetensors.numpy import load_file, save_file

from apgrpo_hf.dataset.reading import require_columns
from apgrpo_hf.evidence.renewal import Renewal, is_unchanged
from apgrpo_hf.files.reading import read_json
from apgrpo_hf.files.writing import write_json
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.loading import ModelFacts
from apgrpo_hf.training.base import SpeechTrainer
from apgrpo_hf.training.batches import Batch, current_epoch
from apgrpo_hf.training.inputs import GivenData
from apgrpo_hf.training.validation import own_batches

_WORDS, _PPGS = "heard.json", "heard.safetensors"

logger = logging.getLogger(__name__)


class ListeningTrainer(SpeechTrainer):
    """Honours `listen_again`. Every process holds what all of them heard, and so does a checkpoint."""

    def _choose_clips(self, data: GivenData, model: ModelFacts) -> tuple[Dataset, Dataset]:
        if self.args.listen_again:
            require_columns(data.training, ("anchors", "ppg", "duration"), "The training split")
            self._renewal = Renewal(data.reward_context(model.language, "cpu").source, model)
        return data.training, data.validation

    def _adopt(self, policy: Policy) -> None:
        keeps_evidence = is_unchanged(policy.lineage, is_adapter=policy.has_adapter, tempo=self.args.tempo)
        super()._adopt(policy)
        self._heard_in_epoch = 0 if keeps_evidence else None
        self._heard: dict[str, dict[str, Any]] = {}

    def _with_current_evidence(self, batches: list[Batch]) -> list[Batch]:
        if not self.args.listen_again:
            return batches
        if self._heard_in_epoch != (epoch := current_epoch(self)):
            self._listen(epoch)
        return [Batch(list(map(self._as_last_heard, batch.rows)), batch.clips) for batch in batches]

    def _as_last_heard(self, row: dict[str, Any]) -> dict[str, Any]:
        return row | self._heard.get(row["id"], {})

    def _clips_to_hear(self) -> Dataset:
        return self.train_dataset

    def _listen(self, epoch: int) -> None:
        own: list[tuple[str, dict[str, Any], str]] = []
        with (
            own_batches(self.policy, self._clips_to_hear(), self.args) as batches,
            self.accelerator.autocast(),
        ):
            for _, batch in batches:
                renewed = self._renewal.columns(self.policy, batch.rows, batch.clips)
                for row, columns in zip(batch.rows, renewed, strict=True):
                    own.append((row["id"], columns, self._renewal.own_text(self._as_last_heard(row))))
        heard = gather_object(own)
        self._heard_in_epoch, self._heard = epoch, {name: columns for name, columns, _ in heard}
        before, after = [text for *_, text in heard], list(map(self._renewal.own_text, self._heard.values()))
        if epoch and any(before):
            change = jiwer.wer(before, after)
            self._record("changed_words", change)
            if change < self.args.least_change:
                logger.info("Stopping: the last epoch changed only %.1f%% of the words.", 100 * change)
                self.control.should_training_stop = True

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | ({"listen_again": True} if self.args.listen_again else {})

    def _save_own_state(self, folder: Path) -> None:
        super()._save_own_state(folder)
        if self.args.listen_again and self.args.should_save:
            words = {
                name: {key: own[key] for key in own.keys() - {"ppg"}} for name, own in self._heard.items()
            }
            write_json(folder / _WORDS, {"epoch": self._heard_in_epoch, "clips": words})
            save_file({name: own["ppg"] for name, own in self._heard.items() if "ppg" in own}, folder / _PPGS)

    def _restore_own_state(self, folder: Path) -> None:
        super()._restore_own_state(folder)
        if self.args.listen_again:
            stored = read_json(folder / _WORDS)
            self._heard_in_epoch, self._heard = stored["epoch"], stored["clips"]
            for name, ppg in load_file(folder / _PPGS).items():
                self._heard[name]["ppg"] = ppg
