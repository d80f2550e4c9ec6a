"""Speed beyond the MLP. Run it as `python -m scripts.bench --only architectures`."""
