"""`tinygrad-bp graph`: the picture of a saved model, or of the network in a model file."""

import sys
from pathlib import Path

import click

from .options import FILE, PATH
from .terminal import say

_WIDTH = click.IntRange(1, 100_000)


@click.command()
@click.argument("source", type=PATH, metavar="MODEL")
@click.option(
    "--out",
    type=FILE,
    help="An .svg, .png, .pdf or .dot file, or an .html page to step through. "
    "[default: SVG on stdout]",
)
@click.option("--model", type=FILE, help="The Python file of a saved custom architecture.")
@click.option("--inputs", type=_WIDTH, metavar="N", help="For a Python file. [default: 4]")
@click.option("--outputs", type=_WIDTH, metavar="N", help="For a Python file. [default: 1]")
@click.option(
    "--depth",
    type=click.IntRange(0),
    metavar="N",
    help="Draw operations in place of neurons, with N levels of modules open.",
)
def graph(
    source: Path,
    out: Path | None,
    model: Path | None,
    inputs: int | None,
    outputs: int | None,
    depth: int | None,
) -> None:
    """Draw MODEL: a saved model, its folder, or a Python file with build(inputs, outputs)."""
    from ..viz.draw import draw

    if out is None and sys.stdout.isatty():
        raise ValueError("name a file for the picture, as in --out network.svg")
    if source.suffix.lower() == ".py":
        from ..tables.model.custom_network import ModelFile

        if model:
            raise ValueError("--model goes with a saved model, and MODEL is a Python file already")
        inputs, outputs = inputs or 4, outputs or 1
        network = ModelFile(source)(inputs, outputs)
        say(f"Built an untrained network with --inputs {inputs} --outputs {outputs}", err=True)
        diagram = draw(network, out, depth=depth, input_shape=(1, inputs))
    else:
        from ..tables.model.file_format import load_predictor

        if inputs or outputs:
            raise ValueError(
                "--inputs and --outputs are for a Python file; a saved model has its own"
            )
        saved = load_predictor(source, model)
        diagram = draw(
            saved.network, out, depth=depth, inputs=saved.input_labels, outputs=saved.output_labels
        )
    if out:
        say(f"Saved {out}", err=True)
    else:
        click.echo(diagram.pipe("svg"), nl=False)
