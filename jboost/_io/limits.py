"""The most that a model file may ask for. `docs/files.md` lists these."""

FILE_BYTES = 2**32
NESTING = 32  # of lists and objects
DEPTH = 100_000  # of a tree
LEVELS = 2**20  # of a categorical column
ALL_LEVELS = 2**24  # of all columns, where a file gives only codes
OUTPUTS = 2**20
FEATURES = 2**31 - 1
MODEL_BYTES = 2**33  # in memory, where every tree takes the room of the largest
