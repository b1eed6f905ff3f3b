"""Keeps compiled code between processes. Any fault here costs only the time to compile again.

Loading an entry runs its machine code, so only a folder and files that no one else can write are used.
"""

import contextlib
import hashlib
import os
import re
import stat
import time
from pathlib import Path

from jboost._common.files import write_file

DEFAULT_MEGABYTES = 512
ABANDONED_SECONDS = 3600  # a draft of this age belongs to a process that was killed
_ENTRY = re.compile(r"[0-9a-f]{64}")


def read(key: str) -> bytes | None:
    """Return the bytes that were written under this key, or None if they are missing or damaged."""
    try:
        if not _max_bytes() or not _is_private(_folder().stat()):
            return None
        with (path := _path(key)).open("rb") as file:
            stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    if stored[:32] != _checksum(key, stored[32:]):
        return None
    with contextlib.suppress(OSError):
        path.touch()  # the entries that were used last are kept longest
    return stored[32:]


def write(key: str, data: bytes) -> None:
    """Store bytes under a key, and delete the oldest entries if the cache would outgrow its limit."""
    if len(data) >= (limit := _max_bytes()):
        return
    with contextlib.suppress(OSError):
        (folder := _folder()).mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(folder.stat()):
            _path(key).unlink(missing_ok=True)  # or it would pass on its permissions
            _shrink(folder, limit - len(data) - 32)
            write_file(_path(key), _checksum(key, data) + data, durable=False, mode=0o600)


def is_enabled() -> bool:
    return _max_bytes() > 0


def _folder() -> Path:
    """Find the cache's folder. Raise `OSError`, which turns the cache off, if its name cannot be expanded."""
    given, home = (_expanded(os.environ.get(name, "")) for name in ("JBOOST_CACHE_DIR", "XDG_CACHE_HOME"))
    folder = Path(given or Path(home if os.path.isabs(home) else _expanded("~/.cache"), "jboost"), "compiled")
    if not (given or folder.is_absolute()) or any(part.startswith(("~", "$")) for part in folder.parts):
        raise FileNotFoundError(folder)
    return folder


def _expanded(path: str) -> str:
    return os.path.expanduser(os.path.expandvars(path))  # Docker and .env files pass ~ and $HOME as they are


def _max_bytes() -> int:
    given = os.environ.get("JBOOST_CACHE_MB") or str(DEFAULT_MEGABYTES)
    if not given.strip().isdecimal():
        raise ValueError(f"JBOOST_CACHE_MB must be a whole number of megabytes, or 0 for no cache, but is {given!r}")
    return int(given) * 10**6


def _path(key: str) -> Path:
    return _folder() / hashlib.sha256(key.encode()).hexdigest()


def _checksum(key: str, data: bytes) -> bytes:
    """Hash an entry together with its key, so that a file under another key's name is refused too."""
    return hashlib.sha256(key.encode() + b"\0" + data).digest()


def _is_private(status: os.stat_result) -> bool:
    is_own = hasattr(os, "geteuid") and status.st_uid == os.geteuid()
    return is_own and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _shrink(folder: Path, limit: int) -> None:
    """Delete abandoned drafts, and the entries that were used longest ago. Other processes may be doing the same."""
    entries = []
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            if _ENTRY.fullmatch(path.name):
                entries.append((status.st_mtime, status.st_size, path))
            elif path.match(".jboost-*.tmp") and time.time() - status.st_mtime > ABANDONED_SECONDS:
                path.unlink()
    for _, size, path in sorted(entries, reverse=True):
        if (limit := limit - size) < 0:
            path.unlink(missing_ok=True)
