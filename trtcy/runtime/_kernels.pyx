"""The kernels that TensorRT-RTX compiles for a plan, which its engines may share."""

cimport cython
from NvInferRuntime cimport IHostMemory

import threading

from trtcy.driver._patience import BoundedLock
from trtcy.errors import LibraryError


@cython.final
cdef class Kernels:
    def __cinit__(self):
        self.lock = BoundedLock(threading.RLock())  # a callback may use another context
        self.extents = set()

    def load(self, bytes saved not None) -> bool:
        """Take in what `save` gave, before any use. False if it does not suit this machine."""
        cdef const char* data = saved
        cdef size_t size = len(saved)
        if not self.native:
            return False
        try:
            with nogil:
                self.native.deserialize(data, size)
        except LibraryError:
            return False
        return True

    def save(self) -> bytes | None:
        """The kernels compiled so far; `None` on the lines whose plans hold them already."""
        cdef IHostMemory saved
        if not self.native:
            return None
        with self.lock, nogil:
            saved = self.native.serialize()
        return saved.data()[:saved.size()]
