"""Turns speech into tokens: the nearest k-means centre to each frame of a speech encoder's layer."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from transformers import AutoFeatureExtractor, AutoModel

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import read_text
from apgrpo_hf.files.writing import write_json
from apgrpo_hf.models.checkpoint import CODEBOOK_SETTINGS, CODEBOOK_WEIGHTS, Checkpoint
from apgrpo_hf.models.weights import load_model

TOKENS_A_SECOND = 25
FORMAT_VERSION = 1
_ARRAYS = ("mean", "scale", "centres", "probe")
_FRAMES_A_CENTRE, _LEAST_FRAMES = 10, 4096
_CHIRP = np.sin(np.arange(SAMPLE_RATE) ** 2 / 40_000).astype(np.float32) / 4


class SpeechEncoder:
    def __init__(self, name: str, layer: int | None, device: torch.device) -> None:
        """`layer` counts from 1, and is the middle one if None."""
        Checkpoint(name).require()
        try:
            self._extractor = AutoFeatureExtractor.from_pretrained(name)
        except (OSError, ValueError) as error:
            raise InputError(f"{name} is no speech encoder: it has no feature extractor.") from error
        model = load_model(AutoModel, name, dtype=torch.float32)
        self._model = model.get_encoder() if model.config.is_encoder_decoder else model
        stack = next(
            each for name, each in self._model.named_modules() if name in ("layers", "encoder.layers")
        )
        self.layer = layer or math.ceil(len(stack) / 2)
        if self.layer > len(stack):
            raise InputError(f"{name} has {len(stack)} layers, so it has no layer {self.layer}.")
        # One more than is read, since a last layer's output gets the final norm.
        del stack[self.layer + 1 :]
        self._model.to(device).eval()

    @torch.no_grad()
    def __call__(self, clip: np.ndarray) -> np.ndarray:
        """Frames at 25 Hz. Alone and in float32, so that a clip's tokens never depend on the run."""
        device = self._model.device
        with torch.autocast("cpu", enabled=False), torch.autocast(device.type, enabled=False):
            inputs = self._extractor(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt").to(device)
            frames = self._model(**inputs, output_hidden_states=True).hidden_states[self.layer][0]
        # Whisper pads every clip to its window.
        if window := getattr(self._extractor, "n_samples", None):
            frames = frames[: math.ceil(len(frames) * len(clip) / window)]
        count = math.ceil(TOKENS_A_SECOND * len(clip) / SAMPLE_RATE)
        return torch.nn.functional.adaptive_avg_pool1d(frames.T.cpu(), count).T.numpy()

    def probe(self) -> np.ndarray:
        """What it makes of a fixed sound, which tells its weights from others wherever they are stored."""
        return self(_CHIRP).mean(axis=0)


@dataclass(eq=False)
class Codebook:
    encoder: str
    layer: int
    mean: np.ndarray
    scale: np.ndarray
    """Features are standardised, or a few large ones would decide every distance."""
    centres: np.ndarray
    probe: np.ndarray

    def __post_init__(self) -> None:
        self._loaded: SpeechEncoder | None = None

    @classmethod
    def fit(
        cls, clips: Iterable[np.ndarray], name: str, layer: int | None, size: int, device: torch.device
    ) -> Codebook:
        """In one pass over `clips`, which should come shuffled, and with one block of frames in memory."""
        from sklearn.cluster import MiniBatchKMeans

        encoder = SpeechEncoder(name, layer, device)
        blocks = _in_blocks(map(encoder, clips), max(_FRAMES_A_CENTRE * size, _LEAST_FRAMES))
        if len(first := next(blocks)) < size:
            raise InputError(f"{size} tokens need as many frames, and the clips have {len(first)}.")
        mean, scale = first.mean(axis=0), first.std(axis=0) + np.float32(1e-6)
        means = MiniBatchKMeans(size, random_state=0).partial_fit((first - mean) / scale)
        for block in blocks:
            means.partial_fit((block - mean) / scale)
        name = Checkpoint(name).portable_name
        return cls(name, encoder.layer, mean, scale, means.cluster_centers_, encoder.probe())

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(self.centres.tobytes()).hexdigest()[:16]

    def tokens(self, clip: np.ndarray, device: torch.device) -> torch.Tensor:
        if self._loaded is None:
            encoder = SpeechEncoder(self.encoder, self.layer, device)
            found = encoder.probe()
            if found.shape != self.probe.shape or np.abs((found - self.probe) / self.scale).mean() > 0.02:
                raise InputError(f"{self.encoder} has other weights than the codebook was fitted with.")
            self._loaded = encoder
        frames = torch.from_numpy((self._loaded(clip) - self.mean) / self.scale)
        # In float64, which mixed precision leaves alone.
        return torch.cdist(frames.double(), torch.from_numpy(self.centres).double()).argmin(dim=1)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        save_file(
            {name: np.ascontiguousarray(getattr(self, name)) for name in _ARRAYS}, folder / CODEBOOK_WEIGHTS
        )
        settings = {"format_version": FORMAT_VERSION, "encoder": self.encoder, "layer": self.layer}
        write_json(folder / CODEBOOK_SETTINGS, settings)

    @classmethod
    def load(cls, source: str | Checkpoint) -> Codebook:
        """From its own folder, or from a model that carries it."""
        holder = source if isinstance(source, Checkpoint) else Checkpoint(source)
        name, path, weights = holder.name, holder.find(CODEBOOK_SETTINGS), holder.find(CODEBOOK_WEIGHTS)
        if path is None or weights is None:
            raise InputError(f"{name} holds no codebook. Make one with `apgrpo fit-codebook`.")
        try:
            settings = json.loads(read_text(path))
            if settings["format_version"] <= FORMAT_VERSION:
                return cls(settings["encoder"], settings["layer"], **load_file(weights))
        except (ValueError, KeyError, TypeError, SafetensorError) as error:
            raise InputError(f"The codebook in {name} is damaged: {error!r}") from error
        raise InputError(f"{path} was made by a newer apgrpo-hf, and needs one to load.")


def _in_blocks(frames: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    held: list[np.ndarray] = []
    for own in frames:
        held.append(own)
        if sum(map(len, held)) >= size:
            yield np.concatenate(held)
            held = []
    if held:
        yield np.concatenate(held)
