"""Writing a file so that it appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


def suffix_of(path: str | os.PathLike[str], known: Sequence[str]) -> str:
    """The suffix that picks a file's format, in small letters."""
    suffix = Path(path).suffix.lower()
    if suffix not in known:
        raise ValueError(
            f"cannot tell which format {path} should have; end it in {', '.join(known)}"
        )
    return suffix


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path to write to, which takes the place of `path` if the block succeeds."""
    path = Path(path)
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
            scratch = Path(folder, path.name)
            yield scratch
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror or error}") from error
