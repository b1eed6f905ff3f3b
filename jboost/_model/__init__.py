"""A fitted model."""

import functools

from jboost._common.old_modules import old_class

__getattr__ = functools.partial(old_class, __name__)
