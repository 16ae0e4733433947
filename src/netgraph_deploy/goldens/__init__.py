"""Goldens, the parity check, coverage and the plain PyTorch reference."""
