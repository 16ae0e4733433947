"""NetGraph in eager PyTorch: the source of generated goldens, and the baseline of benchmarks."""
