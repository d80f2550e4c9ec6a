"""A run's folder: choosing one that holds no other run, and writing the model and report there."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ...files import replacing
from ..model.file_format import MODEL, read_metadata, save_predictor
from ..model.run import Run
from .page import FIGURES, HELD_OUT, REPORT, report
from .write import write_csv


def fingerprint(options: dict[str, Any], files: Iterable[Path | None]) -> str:
    """What two runs share only if they have the same options and the same files' contents."""
    digest = hashlib.sha256(json.dumps(options, sort_keys=True, default=str).encode())
    for path in files:
        if path is not None and path.is_file():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def choose_folder(asked: Path | None, table: Path, identity: str, force: bool = False) -> Path:
    """The folder asked for, or else the first of runs/NAME, runs/NAME-2, ... that will do."""
    if asked is None:
        numbered = (f"{table.stem}-{number}" for number in itertools.count(2))
        folders = (Path("runs", name) for name in itertools.chain([table.stem], numbered))
        asked = next(folder for folder in folders if force or _is_free(folder, identity))
    elif not (force or _is_free(asked, identity)):
        raise FileExistsError(
            f"{asked} holds the output of a different run; choose another --out, "
            "or give --force to overwrite it"
        )
    nearest = next(path for path in (asked, *asked.parents) if path.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"cannot write to {asked}: {nearest} is not a folder")
    return asked


def _is_free(folder: Path, identity: str) -> bool:
    if not (folder / MODEL).exists():
        return not any((folder / name).exists() for name in (REPORT, HELD_OUT, FIGURES))
    try:
        return read_metadata(folder / MODEL)["run"]["fingerprint"] == identity
    except (ValueError, KeyError, TypeError, OSError):
        return False


def write_run(run: Run, folder: Path, commands: Mapping[str, str], identity: str) -> None:
    page, figures = report(run, commands)
    (folder / FIGURES).mkdir(parents=True, exist_ok=True)
    with replacing(folder / REPORT) as scratch:
        scratch.write_text(page, "utf-8", errors="replace")
        save_predictor(run.predictor, folder / MODEL, {"fingerprint": identity})
    write_csv([run.held_out()], folder / HELD_OUT)
    for stale in (folder / FIGURES).glob("*.svg"):
        stale.unlink()
    for figure in figures:
        (folder / FIGURES / f"{figure.name}.svg").write_text(figure.svg, "utf-8", errors="replace")
