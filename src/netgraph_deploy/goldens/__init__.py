"""Goldens, and the parity check."""
