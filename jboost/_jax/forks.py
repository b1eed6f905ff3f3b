"""Refuses to run in a forked process. JAX's threads do not survive a fork, so it would wait for them for ever."""

import os

_owner: int | None = None  # the process that first ran JAX for jboost


def note_use() -> None:
    global _owner
    _owner = _owner or os.getpid()


def refuse_if_forked() -> None:
    note_use()
    if _owner != os.getpid():
        raise RuntimeError(
            "This process was forked from one that had used jboost, and JAX would hang in it. Start workers with "
            'spawn instead, as in multiprocessing.get_context("spawn"), or fork before any model is fitted or loaded.'
        )
