{
  "dataset_name": "dataset",
  "max_steps": 2,
  "learning_rate": 0.01,
  "per_device_train_batch_size": 2,
  "method": "placeholders",
  "model_name_or_path": "tiny/whisper",
  "lora_r": 2,
  "output_dir": "placeholders"
}
