"""Writing a file so that it appears whole or not at all."""

import os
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
    # Not by tempfile, whose files only their owner can read, and which on Windows tries a folder
    # that denies writes two billion times.
    scratch = path.parent / f".partial-{os.urandom(8).hex()}{path.suffix}"
    try:
        scratch.touch(exist_ok=False)
        try:
            yield scratch
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror or error}") from error
