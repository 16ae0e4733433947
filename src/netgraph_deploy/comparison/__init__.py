"""The differences between two models on the same states."""
