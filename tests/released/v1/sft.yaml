{
  "dataset_name": "dataset",
  "max_steps": 2,
  "learning_rate": 0.01,
  "per_device_train_batch_size": 2,
  "method": "sft",
  "model_name_or_path": "tiny/whisper",
  "lora_r": 2,
  "lora_target_modules": "all",
  "output_dir": "sft"
}
