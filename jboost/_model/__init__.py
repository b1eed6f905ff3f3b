"""The fitted model, and the public forms of its parts."""

import functools

from jboost._common.old_modules import old_class

__getattr__ = functools.partial(old_class, __name__)
