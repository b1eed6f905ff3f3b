"""The binary form of a jboost file: safetensors, with the JSON document as one tensor and long vectors as others."""

import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from jboost._common.document import Entry
from jboost._files import json_text

SUFFIX = ".jboost"
LAYOUT = 1  # the version of what this module and `flat_trees.py` store. The document has its own.
_TREES = "trees."


class TreeTensors(dict[str, np.ndarray]):
    """The arrays of a compact forest by name, which stand in a document where JSON has a list of trees."""


def is_binary(data: bytes) -> bool:
    """Tell whether a file begins as safetensors do: with the length of a header in 8 bytes, and then a brace."""
    return re.match(rb"(?s).{4}\0{4}\{", data) is not None


def encode(document: dict[str, Any], trees: TreeTensors, vector: Callable[[np.ndarray], list[Any]]) -> bytes:
    """Encode trees and a document, whose long vectors are taken out of it. `vector` converts the others for JSON."""
    tensors = {_TREES + name: array for name, array in trees.items()}
    tensors |= {name: holder.pop(key) for name, holder, key in _long_vectors(Entry(document)) if key in holder}
    tensors["document"] = np.frombuffer(json_text.encode(document, vector), np.uint8)
    tensors["jboost"] = np.array([LAYOUT], np.int32)
    tensors = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    return safetensors.numpy.save(tensors | {"checksum": np.array([checksum(tensors)], np.uint32)})


def parse(data: bytes) -> Any:
    """Rebuild the document. safetensors checks that the file's bytes back every shape before it allocates."""
    try:
        tensors = safetensors.numpy.load(data)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:  # a KeyError is a type that NumPy lacks
        raise ValueError(f"it is cut short or damaged, or is not a jboost model ({error})") from None
    if not tensors.keys() >= {"jboost", "document", "checksum"}:
        raise ValueError('it is not a jboost model: it lacks the tensor "jboost", "document" or "checksum"')
    if (layout := tensors["jboost"].ravel()[:2].tolist()) != [LAYOUT]:
        raise ValueError(f"it has binary layout {layout}, but this jboost reads {[LAYOUT]}. Upgrade jboost.")
    if tensors.pop("checksum").ravel()[:2].tolist() != [checksum(tensors)]:
        raise ValueError("it is damaged: its checksum does not match")
    file = Entry(json_text.parse(tensors["document"].tobytes()))
    for name, holder, key in _long_vectors(file):
        if name in tensors:
            holder[key] = tensors[name].ravel()
    trees = {name.removeprefix(_TREES): array for name, array in tensors.items() if name.startswith(_TREES)}
    return file.value | {"trees": TreeTensors(trees)}


def checksum(tensors: Mapping[str, np.ndarray]) -> int:
    """Compute the CRC-32 of each tensor's name and then its bytes, in the order of the names."""
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].ravel().data, zlib.crc32(name.encode(), total))
    return total


def _long_vectors(file: Entry) -> Iterator[tuple[str, dict[str, Any], str]]:
    """List the vectors that may be long: each one's path, the object that holds it, and its key."""
    encoder, texts = file.get("encoder", {}), file.get("features", {}).get("texts", []).items()
    layers = [layer for own in encoder.get("networks", {}).get("members", []).items() for layer in own.items()]
    for holder in *encoder.get("lookups", []).items(), *texts, *layers, file.get("auto", {}).get("out_of_fold", {}):
        for key in "keys", "rows", "idf", "values", "weights":
            yield f"{holder.path}.{key}", holder.of_type(dict), key
