"""One lock for all that happens on first use: loading, tracing, compiling and a library's first call.

None of those is safe in two threads at once. A single lock cannot be taken in the wrong order.
"""

import threading
from functools import cached_property
from typing import TYPE_CHECKING, Any

FIRST_USE = threading.RLock()


class made_once[T](cached_property[T]):
    """A `cached_property` that one thread computes while the others wait. Later reads take no lock."""

    if not TYPE_CHECKING:  # the inherited signature is the right one

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            with FIRST_USE:
                return super().__get__(instance, owner)
