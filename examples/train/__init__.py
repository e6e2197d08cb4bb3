"""Trains a LLaMA-shaped model with sparse attention. Run it with `python -m examples.train`."""
