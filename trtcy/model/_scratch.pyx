"""A lane's scratch memory.

It is the lane's own until it is first released. From then on it is borrowed from the caller's
stream-ordered allocator, where giving it back needs no wait, and where a loop gets the same address
again, so that its graphs stay of use.
"""

cimport cython
from libc.stdint cimport uintptr_t

from trtcy.arrays._view cimport SCRATCH_ALIGNMENT, View, view_of

import numpy

cdef object BYTE = numpy.dtype("uint8")


@cython.final
@cython.no_gc
cdef class Scratch:
    """Scratch(device, size)"""

    def __cinit__(self, Device device not None, size_t size):
        self.device, self.size = device, size

    cdef int provide(self, object library, CUstream stream) except -1:
        """Have memory for work on `stream`. `library`, if there is one, allocates on that stream.
        """
        cdef View view
        if self.loan is not None and (library is None or stream != self.loan_stream):
            self.loan, self.data = None, <char*>NULL
        if self.data == NULL and self.borrows and library is not None and self.size:
            view = view_of(library.allocator((self.size,), BYTE, self.device.ordinal)(), "scratch")
            if <uintptr_t>view.data % SCRATCH_ALIGNMENT == 0:
                self.loan, self.loan_stream, self.data = view.array, stream, view.data
        if self.data == NULL:
            with nogil:
                self.own = Memory.on_device(self.device.native, self.size)
            self.data = self.own.data()
        return 0

    cdef int release(self, Timeline* timeline) except -1:
        if self.own.data() != NULL:
            with nogil:
                timeline.drain()
            self.own.reset()
        self.loan, self.data, self.borrows = None, <char*>NULL, True
        return 0
