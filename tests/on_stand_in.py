"""A step of every trainer, and its validation, on the stand-in device. Prints gradients and waits as JSON."""

import json
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import stand_in
import tiny
import tiny_audio_lms
import torch
from peft import LoraConfig

import apgrpo_hf
from apgrpo_hf.training.batches import collate


def step(kind, model, dataset, folder, device, **settings):
    config = getattr(apgrpo_hf, f"Speech{kind.replace('Self', 'SelfTraining')}Config")
    inputs = {"reward_funcs": "default"} if kind in ("GRPO", "PPO") else {}
    args = config(str(folder), **settings, **({"num_generations": 2} if inputs else {}))
    trainer = getattr(apgrpo_hf, f"Speech{kind}Trainer")(model, args=args, train_dataset=dataset, **inputs)
    trainer.state.epoch, batch = 1, collate([trainer.train_dataset[index] for index in range(2)])
    with stand_in.active(), patch.object(config, "device", device):
        trainer.policy.to(device)
        (inputs,), tokens = trainer.get_batch_samples(iter([batch]), 1, device)
        loss = trainer.compute_loss(trainer.policy.train(), trainer._prepare_inputs(inputs), False, tokens)
        loss.backward()
        trainer.evaluate(trainer.eval_dataset.take(1))
        return sum(
            each.grad.abs().sum().item() for each in trainer.policy.parameters() if each.grad is not None
        )


def waits(model):
    """For each token that is sampled, and for one pass forward and back."""
    policy, clips = apgrpo_hf.load_policy(model), [tiny.sound(0), tiny.sound(1)]
    policy.add_adapter(LoraConfig(r=2))
    with stand_in.active(), policy.using(max_completion_length=12):
        policy.to(stand_in.DEVICE)
        stand_in.waits.clear()
        completions = policy.sample(clips, 4, 1.0, [0, 1])
        sampling = len(stand_in.waits)
        policy(clips, completions).log_probs.sum().backward()
    return sampling / completions.tokens.shape[-1], len(stand_in.waits) - sampling


def main(folder, whisper, qwen, listener, text_model, prepared, tones):
    with stand_in.active(), pytest.raises(RuntimeError, match="mixes"):
        torch.ones(2).to(stand_in.DEVICE) + torch.ones(2)
    cases = {
        "sft of whisper": ("SFT", whisper, prepared, {"spec_augment": True, "padding_stride": 4}),
        "placeholders": ("Placeholder", whisper, prepared, {}),
        "grpo of whisper": ("GRPO", whisper, prepared, {"anchor_sample": True}),
        "grpo of qwen": ("GRPO", qwen, prepared, {"loss_type": "grpo"}),
        "grpo of ctc": (
            "GRPO",
            listener,
            tones,
            {"listen_again": True, "metric_for_best_model": "last", "temperature": 4},
        ),
        "self-training of ctc": ("Self", listener, tones, {"listen_again": True, "spec_augment": True}),
        "ppo of a text model": ("PPO", text_model, prepared, {}),
    }
    gradients = {
        name: [step(*given, folder, device, **settings) for device in (torch.device("cpu"), stand_in.DEVICE)]
        for name, (*given, settings) in cases.items()
    }
    (deep := Path(folder, "deep")).mkdir()
    tiny_audio_lms.make_qwen(deep, tiny_audio_lms.TEXT | {"num_hidden_layers": 8})
    print(json.dumps({"gradients": gradients, "waits": [waits(qwen), waits(deep)]}))


if __name__ == "__main__":
    # transformers would look for kernels made for the device.
    with patch("transformers.modeling_utils.kernelize"):
        main(*sys.argv[1:])
