"""A CTC model for ONNX Runtime. Its graph starts from samples, so that features and tempo come with it."""

import logging
import os
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.nn.functional import conv1d, pad
from transformers.models.parakeet.feature_extraction_parakeet import EPSILON, LOG_ZERO_GUARD_VALUE

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.writing import write_json
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.ctc.policy import CTCPolicy

FILE, UNITS = "model.onnx", "units.json"


class _Waveform(nn.Module):
    """As `Wav2Vec2FeatureExtractor`."""

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.normalises = extractor.do_normalize

    def forward(self, samples: Tensor) -> Tensor:
        if not self.normalises:
            return samples[None]
        centred = samples - samples.mean()
        return (centred / (centred.square().mean() + 1e-7).sqrt())[None]


class _LogMel(nn.Module):
    """As `ParakeetFeatureExtractor`, with the Fourier transform as a convolution, which any runtime has."""

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        size, self.step, self.emphasis = extractor.n_fft, extractor.hop_length, extractor.preemphasis or 0.0
        before = (size - extractor.win_length) // 2
        window = np.pad(np.hanning(extractor.win_length), (before, size - extractor.win_length - before))
        waves = np.fft.rfft(np.diag(window)).T
        self.waves = nn.Buffer(torch.tensor(np.concatenate([waves.real, waves.imag])[:, None]).float())
        # A convolution too, since those stay in float32. In 8 bits, the quiet bands would be zero.
        self.filters = nn.Buffer(extractor.mel_filters.repeat(1, 2)[..., None])

    def forward(self, samples: Tensor) -> Tensor:
        emphasised, half = samples - self.emphasis * pad(samples[:-1], (1, 0)), self.waves.shape[-1] // 2
        # The extractor masks its last frame.
        spectra = conv1d(pad(emphasised, (half, half - self.step))[None, None], self.waves, stride=self.step)
        levels = (conv1d(spectra.square(), self.filters).mT + LOG_ZERO_GUARD_VALUE).log()
        return (levels - levels.mean(dim=1, keepdim=True)) / (levels.std(dim=1, keepdim=True) + EPSILON)


_FEATURES = {"Wav2Vec2FeatureExtractor": _Waveform, "ParakeetFeatureExtractor": _LogMel}


class _Recogniser(nn.Module):
    def __init__(self, features: nn.Module, model: nn.Module) -> None:
        super().__init__()
        self.features, self.model = features, model

    def forward(self, samples: Tensor) -> Tensor:
        return self.model(self.features(samples)).logits[0]


def write(policy: Policy, base: Checkpoint, folder: Path, int8: bool = False) -> None:
    assert isinstance(policy, CTCPolicy)
    extractor = policy.processor.feature_extractor
    if (features := _FEATURES.get(type(extractor).__name__)) is None:
        raise InputError(f"{base.name} has a {type(extractor).__name__}, which cannot be exported to ONNX.")
    write_json(folder / UNITS, policy.vocabulary.pieces)
    policy.model.set_attn_implementation("eager")
    whole = _Recogniser(features(extractor), policy.model).eval()
    if not int8:
        _trace(whole, folder / FILE)
        return
    # It reports its use to its makers, unless this is set before it loads.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime.quantization import quantize_dynamic

    with TemporaryDirectory(dir=folder) as scratch:
        _trace(whole, Path(scratch, FILE))
        quantize_dynamic(
            Path(scratch, FILE),
            folder / FILE,
            op_types_to_quantize=["MatMul"],
            per_channel=True,
        )


def _trace(model: nn.Module, path: Path) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            model,
            (torch.zeros(2 * SAMPLE_RATE),),
            input_names=["samples"],
            output_names=["logits"],
            dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}],
            verbose=False,
        )
    assert program is not None
    # Each node would name the source files on this machine that it came from.
    ClearMetadataAndDocStringPass()(program.model)
    program.save(path, external_data=True)
