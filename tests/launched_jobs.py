"""Several runs in one launch, since starting the processes takes longer than the runs.

first:  `one_step`, an SFT run, a whole GRPO run after it, and the same run again, killed inside a checkpoint.
second: that run launched again, then PPO with LoRA and without, and GRPO of a CTC model, each also resumed.
"""

import gc
import os
import signal
import sys
from pathlib import Path

import one_step

from apgrpo_hf import SpeechGRPOTrainer
from apgrpo_hf.planning.recipe import load_recipe
from apgrpo_hf.policies.autoregressive.policy import AutoregressivePolicy
from apgrpo_hf.training.selection import Selection
from apgrpo_hf.workflows.train import train


def run(stage, model, dataset, output, **settings):
    settings |= {"model_name_or_path": str(model), "dataset_name": dataset, "output_dir": str(output)}
    train(load_recipe(f"base/{stage}", settings | {"lora_target_modules": "all", "learning_rate": 0.01}))


def grpo(dataset, root, name):
    # The kill falls in the middle of an epoch, and of an interval of the KL weight.
    settings = {"max_steps": 5, "save_steps": 2, "eval_steps": 2, "kl_target": 0.1, "kl_interval": 3}
    settings |= {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2, "num_generations": 4}
    run(
        "apgrpo",
        root / "sft",
        dataset,
        root / name,
        reward_settings={"default": {"confidence": 0}},
        **settings,
    )


def main(launch, whisper, model, text_model, listener, dataset, tones, root):
    root = Path(root)
    if launch == "first":
        for index, each in enumerate(dict.fromkeys((whisper, model))):
            one_step.make_trainer(each, dataset, root / f"step{index}").train()
    AutoregressivePolicy.spare_tokens = 4
    save, make_inputs, best = (
        SpeechGRPOTrainer._save_rng_state,
        SpeechGRPOTrainer._make_inputs,
        Selection.best,
    )

    def die_in_a_checkpoint(self, folder):
        if self.state.global_step == 4:
            os.kill(os.getpid(), signal.SIGKILL)
        save(self, folder)

    def note_the_step(self, batches):
        if self.args.should_save:
            with (root / "steps-taken").open("a") as file:
                file.write(f"{self.state.global_step} ")
        return make_inputs(self, batches)

    if launch == "first":
        # A trained adapter, however bad, so that GRPO needs a frozen copy of it as its reference.
        Selection.best = property(lambda self: self.history[-1])
        run("sft", model, dataset, root / "sft", max_steps=2, eval_strategy="no", save_strategy="no")
        Selection.best = best
        grpo(dataset, root, "unbroken")
        SpeechGRPOTrainer._save_rng_state = die_in_a_checkpoint
    else:
        SpeechGRPOTrainer._make_inputs = note_the_step
    grpo(dataset, root, "killed")
    SpeechGRPOTrainer._make_inputs = make_inputs
    ppo(text_model, dataset, root)
    one_step.train_ctc(listener, tones, root / "ctc/unbroken")
    one_step.train_ctc(listener, tones, root / "ctc/resumed", f"{root}/ctc/unbroken/checkpoint-1")


def ppo(model, dataset, root):
    for whole in (False, True):
        one_step.train_ppo(model, dataset, output := Path(root, f"{whole}"), whole=whole)
        one_step.train_ppo(
            model, dataset, f"{output}-resumed", whole=whole, checkpoint=f"{output}/checkpoint-2"
        )


if __name__ == "__main__":
    if os.environ.get("ACCELERATE_USE_DEEPSPEED"):
        import deepspeed  # noqa: F401
    # Every run asks for full collections, which need not sweep the libraries.
    gc.freeze()
    main(*sys.argv[1:])
    gc.unfreeze()
