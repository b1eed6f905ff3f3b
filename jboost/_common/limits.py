"""The largest tables and model files that jboost takes. `docs/files.md` lists the limits of files."""

import os
from pathlib import Path

from jboost._common.files import FilePath

MAX_ROWS = 2**31 - 2**16  # row numbers are int32, with room for a kernel's last block
FILE_BYTES = 2**32
NESTING = 32  # of lists and objects
DEPTH = 100_000  # of a tree
CATEGORIES = 2**20  # of a categorical column
ALL_CATEGORIES = 2**24  # of all columns, where a file gives only codes
OUTPUTS = 2**20
FEATURES = 2**31 - 1


def read_file(path: FilePath) -> bytes:
    with Path(path).open("rb") as file:
        check_size(os.fstat(file.fileno()).st_size)
        data = bytearray()
        while block := file.read(2**24):  # a pipe does not know its size
            data += block
            check_size(len(data))
    return bytes(data)


def check_size(size: int) -> None:
    if size > FILE_BYTES:
        raise ValueError(f"the file has {size:,} bytes, but the most is {FILE_BYTES:,}")
