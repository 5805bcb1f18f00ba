"""One SGD step of GRPO on 8 clips, and a few of PPO, on however many processes run this."""

import os

import torch
from peft import LoraConfig

from apgrpo_hf import SpeechGRPOConfig, SpeechGRPOTrainer, SpeechPPOConfig, SpeechPPOTrainer, load_policy
from apgrpo_hf.dataset.reading import PreparedDataset

LEARNING_RATE, BETA, GROUP, TEMPERATURE = 0.1, 0.3, 4, 0.8
KL_TARGET = 50


class Vowels:
    def __call__(self, completions):
        return [sum(map(text.count, "aeiou")) - 0.1 * len(text) for text in completions]

    def coverage(self, completions):
        return [min(1, len(text) / 20) for text in completions]


def make_trainer(model, dataset, output):
    policy = load_policy(model)
    torch.manual_seed(0)
    policy.add_adapter(LoraConfig(r=2, lora_alpha=1, target_modules="all", init_lora_weights=False))
    args = SpeechGRPOConfig(
        output_dir=str(output),
        per_device_train_batch_size=2,
        gradient_accumulation_steps=4 // int(os.environ.get("WORLD_SIZE", "1")),
        num_generations=GROUP,
        temperature=TEMPERATURE,
        beta=BETA,
        max_steps=1,
        optim="sgd",
        learning_rate=LEARNING_RATE,
        max_grad_norm=0,
        logging_steps=1,
        use_cpu=True,
        kl_target=KL_TARGET,
        kl_interval=1,
    )
    data = PreparedDataset.open(dataset)
    trainer = SpeechGRPOTrainer(
        policy, Vowels(), args, data.split("train").take(8), data.split("validation").take(3)
    )
    # Away from the reference, so that the KL term has a gradient.
    for weight in policy.parameters():
        if weight.requires_grad:
            weight.data *= 1.3
    return trainer


def train_ppo(model, dataset, output, *, whole=False, checkpoint=None):
    policy, data = load_policy(model), PreparedDataset.open(dataset)
    policy.token_limit = lambda seconds: 6
    if whole:
        policy.train_whole()
    args = SpeechPPOConfig(
        output_dir=str(output),
        per_device_train_batch_size=1,
        gradient_accumulation_steps=4 // int(os.environ.get("WORLD_SIZE", "1")),
        max_steps=4,
        optim="sgd",
        learning_rate=LEARNING_RATE,
        max_grad_norm=0,
        eval_strategy="no",
        save_strategy="steps",
        save_steps=2,
        save_total_limit=None,
        use_cpu=True,
    )
    splits = data.split("train").take(8), data.split("validation").take(2)
    SpeechPPOTrainer(policy, Vowels(), args, *splits).train(checkpoint)


def train_ctc(model, dataset, output, checkpoint=None):
    args = SpeechGRPOConfig(
        output_dir=str(output),
        per_device_train_batch_size=2,
        gradient_accumulation_steps=4 // int(os.environ.get("WORLD_SIZE", "1")),
        max_steps=3,
        optim="sgd",
        learning_rate=LEARNING_RATE,
        max_grad_norm=0,
        save_total_limit=None,
        activation_checkpointing=True,
        spec_augment=True,
        listen_again=True,
        anchor_sample=True,
        metric_for_best_model="last",
        use_cpu=True,
    )
    data = PreparedDataset.open(dataset)
    splits = data.split("train").take(8), data.split("validation").take(3)
    SpeechGRPOTrainer(model, Vowels(), args, *splits).train(checkpoint)
