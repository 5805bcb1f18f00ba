"""Pushes a run once it is trained, if that was asked for."""

import logging
from dataclasses import dataclass

from apgrpo_hf.files.outputs import OutputFolder
from apgrpo_hf.hub.pushing import Destination, check_access, public_base_model, push_run

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Publisher:
    destination: Destination | None
    base_model: str | None = None
    """The Hub id of a base model that was loaded from a folder."""

    def check(self, adapter_base: str | None) -> None:
        """Find what would stop the push now, and not after hours of training."""
        if self.destination:
            if adapter_base is not None:
                public_base_model(adapter_base, self.base_model)
            check_access(self.destination)

    def push(self, output: OutputFolder) -> None:
        if self.destination:
            logger.info("Pushed to %s.", push_run(output.path, self.destination, self.base_model))
