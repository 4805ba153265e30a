"""Keep OpenBLAS's thread pool out of the way of XLA's, for the length of a call.

Some versions of jaxlib take LAPACK from SciPy. Its threads spin for a while after each
factorisation, which takes cores from XLA. On a busy machine that slowed fits thirtyfold.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

# The limit is the whole process's. Only one call at a time sets it, so it is always put back.
_owner = threading.Lock()
_controller = functools.cache(ThreadpoolController)


@contextlib.contextmanager
def serial_lapack() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if "scipy.linalg" in sys.modules and _owner.acquire(blocking=False):
            stack.callback(_owner.release)
            stack.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield
