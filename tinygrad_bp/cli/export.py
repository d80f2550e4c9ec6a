"""`tinygrad-bp export`: a saved model as ONNX, as a workbook of formulas, or as equations."""

from pathlib import Path

import click

from .options import FILE, PATH
from .terminal import say


@click.command()
@click.argument("saved", type=PATH, metavar="MODEL")
@click.option("--out", type=FILE, required=True, help="A .onnx, .xlsx or .md file.")
@click.option("--model", type=FILE, help="The Python file of a custom architecture.")
@click.option("--force", is_flag=True, help="Overwrite a file that is not an earlier export.")
def export(saved: Path, out: Path, model: Path | None, force: bool) -> None:
    """Export MODEL, a model.safetensors file or its folder, with its scaling and labels."""
    from ..tables.export import export_predictor
    from ..tables.model.file_format import load_predictor

    export_predictor(load_predictor(saved, model), out, force)
    say(f"Saved {out}")
