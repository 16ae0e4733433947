"""Streams files of states, JSON lines or HDF5, as packed batches."""
