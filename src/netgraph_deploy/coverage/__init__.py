"""How much of some state files a model's vocabulary contains."""
