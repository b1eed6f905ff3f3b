"""Errors and warnings that name their cause and its cure."""

import contextlib
import difflib
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]


@contextlib.contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, MemoryError) as error:
        if not isinstance(error, MemoryError) and not re.search("RESOURCE_EXHAUSTED|Out of memory", str(error)):
            raise
        cause = str(error).partition("\n")[0]
        raise MemoryError(
            f"The fit ran out of memory. {cause}\n"
            "A fit takes up to 2 bytes for each cell of the table, about 40 for each row and output, and 22 for each "
            "node that n_rounds and max_depth allow. To need less, pass X in chunks so that its floats are "
            "never held, spread the rows with mesh=, keep max_bin at 256 or below, or set max_leaves."
        ) from error


def unknown_name(kind: str, name: object, known: Iterable[str], *, list_known: bool = True) -> ValueError:
    known = sorted(known)
    nearest = difflib.get_close_matches(str(name), known, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return ValueError(f"Unknown {kind} {name!r}.{hint}" + (f" Choose from: {', '.join(known)}." if list_known else ""))


def shape_text(shape: tuple[int, ...]) -> str:
    """Write a shape for a message, such as "[rows, 3]". The rows may be padded, so they get no number."""
    return f"[{', '.join(['rows', *map(str, shape[1:])])}]"


def check_choice(kind: str, name: object, known: Iterable[str]) -> None:
    if not isinstance(name, str) or name not in known:
        raise unknown_name(kind, name, known)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the line which called into jboost."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith(f"{PACKAGE}{os.sep}"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextlib.contextmanager
def explained(task: str) -> Iterator[None]:
    """Add to any `ValueError` inside this block which action it prevented."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Cannot {task}: {error}") from None
