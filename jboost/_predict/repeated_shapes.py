"""Notices when a model on a GPU keeps being given small tables of one shape.

A program for a whole class of shapes spends a fraction of a millisecond on padding and trimming, and more where a
table has to leave a GPU for that. A program for the one shape soon repays its compilation.
"""

import collections
import weakref
from typing import Any

from jboost._jax.host import SMALL_ARRAY, device_of, is_on_cpu, is_on_one_device
from jboost._kernels.sparse import SparseRows
from jboost._model.model import Model
from jboost._predict.query import Query

CALLS_FROM_HOST, CALLS_OF_ONE_ROW, CALLS_FROM_GPU = 64, 4, 2  # the calls before a shape gets its own program
MAX_SHAPES = 16  # that are counted for one model

_calls: weakref.WeakKeyDictionary[Model, collections.Counter[Any]] = weakref.WeakKeyDictionary()


def should_compile_for_shape(query: Query) -> bool:
    """Count this call, and say whether its shape has now come often enough to get a program of its own."""
    model, table = query.model, query.table
    if device_of(query.placement.inputs).platform == "cpu":
        return False
    if isinstance(table, SparseRows) or not isinstance(table.size, int) or table.size > SMALL_ARRAY:
        return False
    calls = _calls.setdefault(model, collections.Counter())
    if table.shape not in calls and len(calls) >= MAX_SHAPES:
        calls.clear()
    calls[table.shape] += 1
    is_on_gpu = is_on_one_device(table) and not is_on_cpu(table)
    return calls[table.shape] > (
        CALLS_FROM_GPU if is_on_gpu else CALLS_OF_ONE_ROW if table.shape[0] == 1 else CALLS_FROM_HOST
    )
