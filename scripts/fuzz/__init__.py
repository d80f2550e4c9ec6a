"""Differential testing on random programs. Run it as `python -m scripts.fuzz`."""
