"""Replaces files in one step, so that no reader finds half of one."""

import contextlib
import functools
import hashlib
import os
import secrets
import shutil
from pathlib import Path

FilePath = str | os.PathLike[str]


def write_file(path: FilePath, data: bytes, *, durable: bool = True, mode: int = 0o666) -> None:
    """Replace a file in one step, so that a reader, or a crash, finds either the old file or the whole new one.

    A loss of power may spoil a file that is not `durable`. `mode` is that of a new file, before the umask.
    """
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device is written to, never replaced
        Path(path).write_bytes(data)
        return
    target = Path(path).resolve()  # a link stays a link
    draft = target.with_name(_draft_name(target, secrets.token_hex(8)))
    try:
        with open(draft, "xb", opener=functools.partial(os.open, mode=mode)) as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def remove_drafts(path: FilePath) -> None:
    """Delete the drafts that a process left when it was killed while it wrote this file."""
    target = Path(path).resolve()
    with contextlib.suppress(OSError):
        for draft in target.parent.glob(_draft_name(target, "*")):
            draft.unlink()


def _draft_name(target: Path, token: str) -> str:
    return f".jboost-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}-{token}.tmp"
