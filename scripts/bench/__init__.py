"""Speed beside the peers. Run it as `python -m scripts.bench`."""
