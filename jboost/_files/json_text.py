"""Documents as JSON. A document is made of dicts, lists, NumPy vectors, strings, numbers, booleans and None."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from jboost._common import limits

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def parse(data: bytes) -> Any:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not JSON, or is cut short: byte {error.start} is not text") from None
    if not text.strip():
        raise ValueError("it is empty")
    depths = _depths(text)
    if depths.max(initial=0) > limits.NESTING:
        raise ValueError(f"its lists and objects nest {depths.max()} deep, but the most is {limits.NESTING}")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = "it is cut short or damaged" if len(depths) and depths[-1] > 0 else "it is not valid JSON"
        raise ValueError(f"{cause} ({error})") from None


def _depths(text: str) -> np.ndarray:
    """Count the open brackets after each bracket or quote, before Python's parser can recurse too deeply."""
    unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), "S1")
    quoted = np.logical_xor.accumulate(marks == b'"')
    steps = ((marks == b"[") | (marks == b"{")).astype(np.int8) - ((marks == b"]") | (marks == b"}"))
    return np.cumsum(steps * ~quoted, dtype=np.int32)


def as_list(array: np.ndarray) -> list[Any]:
    """Convert a vector to a list of Python's numbers. A float32 gets the fewest digits that read back as itself."""
    if array.dtype != np.float32:
        return array.tolist()
    short = array.astype(str).astype(np.float64)
    # Reading rounds twice, to float64 and then to float32, which can spoil the shortest form.
    return np.where(short.astype(np.float32) == array, short, array).tolist()


def encode(document: Any, vector: Callable[[np.ndarray], list[Any]] = as_list) -> bytes:
    # XGBoost does not read \u escapes. A lone surrogate, which UTF-8 cannot hold, still becomes one.
    text = json.dumps(document, ensure_ascii=False, separators=(",", ":"), default=vector)
    return text.encode(errors="backslashreplace") + b"\n"
