"""Bytes on disk."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from jboost._io import limits

FilePath = str | os.PathLike[str]


def read_file(path: FilePath) -> bytes:
    with Path(path).open("rb") as file:
        check_size(os.fstat(file.fileno()).st_size)
        data = bytearray()
        while block := file.read(2**24):  # a pipe does not know its size
            data += block
            check_size(len(data))
    return bytes(data)


def check_size(size: int) -> None:
    if size > limits.FILE_BYTES:
        raise ValueError(f"the file has {size:,} bytes, but the most is {limits.FILE_BYTES:,}")


def write_file(path: FilePath, data: bytes) -> None:
    """Replaces the file in one step: a reader, or a crash, finds either the old file or the whole new one."""
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device is written to, never replaced
        Path(path).write_bytes(data)
        return
    target = Path(path).resolve()  # a link stays a link
    draft = target.with_name(f".jboost-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def explained(task: str) -> Iterator[None]:
    """Says what a `ValueError` prevented."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Cannot {task}: {error}") from None
