"""SFT and GRPO on `transformers.Trainer`, for any policy and any reward."""
