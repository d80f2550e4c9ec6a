"""Runs the command as `python -m tinygrad_bp.cli`."""

from . import main

if __name__ == "__main__":
    main(prog_name="tinygrad-bp")
