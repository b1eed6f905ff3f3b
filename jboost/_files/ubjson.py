"""Documents as Universal Binary JSON (ubjson.org), in which XGBoost saves by default."""

import struct
from typing import Any

import numpy as np

from jboost._common import limits

_NUMBERS = {b"i": ">b", b"U": ">B", b"I": ">h", b"l": ">i", b"L": ">q", b"d": ">f", b"D": ">d"}
_MARKERS = {np.dtype(layout): marker for marker, layout in _NUMBERS.items()}
_LENGTHS = (b"i", b"U", b"I", b"l", b"L")
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def is_ubjson(data: bytes) -> bool:
    """Tell UBJSON from JSON by its second byte, which in JSON is a quote or a space."""
    return data[:1] == b"{" and data[1:2] in (*_LENGTHS, b"#", b"$")


def parse(data: bytes) -> Any:
    reader = _Reader(data)
    document = reader.value(reader.take(1), 0)
    if reader.position < len(data):
        raise reader.damaged("more data follows the model")
    return document


class _Reader:
    """A UBJSON parser. Every item takes a byte, so time and memory follow the data's length, whatever it claims."""

    def __init__(self, data: bytes) -> None:
        self.data, self.position = data, 0

    def damaged(self, cause: str) -> ValueError:
        return ValueError(f"its UBJSON is damaged at byte {self.position}: {cause}")

    def take(self, count: int) -> bytes:
        start, self.position = self.position, self.position + count
        if self.position > len(self.data):
            raise ValueError(f"it is cut short: an item ends at byte {self.position:,} of {len(self.data):,}")
        return self.data[start : self.position]

    def skip(self, marker: bytes) -> bool:
        found = self.data.startswith(marker, self.position)
        self.position += found
        return found

    def number(self, marker: bytes) -> Any:
        return struct.unpack(_NUMBERS[marker], self.take(struct.calcsize(_NUMBERS[marker])))[0]

    def length(self) -> int:
        if (marker := self.take(1)) not in _LENGTHS or (length := self.number(marker)) < 0:
            raise self.damaged("expected a length")
        return length

    def text(self, length: int) -> str:
        try:
            return self.take(length).decode()
        except UnicodeDecodeError:
            raise self.damaged("a string is not UTF-8") from None

    def value(self, marker: bytes, nesting: int) -> Any:
        if marker in _NUMBERS:
            return self.number(marker)
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        if marker in (b"S", b"C"):
            return self.text(self.length() if marker == b"S" else 1)
        if marker not in (b"[", b"{"):
            raise self.damaged(f"{marker!r} is not a type")
        if nesting == limits.NESTING:
            raise ValueError(f"its lists and objects nest more than {limits.NESTING} deep, which is the most")
        return self.container(marker == b"{", nesting + 1)

    def container(self, keyed: bool, nesting: int) -> Any:
        shared_type = self.take(1) if self.skip(b"$") else None
        count = self.length() if self.skip(b"#") else None
        if shared_type is not None:
            if count is None or shared_type in _CONSTANTS:
                raise self.damaged("a typed container needs a count, and items that take room")
            if shared_type in _NUMBERS and not keyed:
                dtype = np.dtype(_NUMBERS[shared_type])
                return np.frombuffer(self.take(count * dtype.itemsize), dtype)
        keys: list[str] = []
        items: list[Any] = []
        while not (self.skip(b"}" if keyed else b"]") if count is None else len(items) == count):
            if keyed:
                keys.append(self.text(self.length()))
            items.append(self.value(shared_type or self.take(1), nesting))
        return dict(zip(keys, items)) if keyed else items


def encode(document: Any) -> bytes:
    """Write a document in the form of UBJSON that every XGBoost reads: 64-bit lengths, counted lists and float32."""
    match document:
        case dict():
            return b"".join([b"{", *(_text(key) + encode(item) for key, item in document.items()), b"}"])
        case list():
            return b"".join([b"[#", encode(len(document)), *map(encode, document)])
        case np.ndarray():
            dtype = document.dtype.newbyteorder(">")
            return b"[$" + _MARKERS[dtype] + b"#" + encode(len(document)) + document.astype(dtype).tobytes()
        case str():
            return b"S" + _text(document)
        case int():
            return b"L" + struct.pack(">q", document)
    raise TypeError(f"Cannot write a {type(document).__name__} as UBJSON")


def _text(text: str) -> bytes:
    data = text.encode()
    return encode(len(data)) + data
