{
  "dataset_name": "dataset",
  "max_steps": 4,
  "learning_rate": 0.01,
  "per_device_train_batch_size": 2,
  "method": "grpo",
  "model_name_or_path": "sft",
  "reward_funcs": [
    "published"
  ],
  "reward_settings": {
    "published": {
      "confidence": 0
    }
  },
  "num_generations": 4,
  "save_strategy": "steps",
  "save_steps": 2,
  "kl_target": 0.1,
  "kl_interval": 3,
  "output_dir": "stopped"
}
