"""Chooses the shapes that get kernels of their own.

Those are faster, but each such shape makes TensorRT-RTX stall for longer at its first call, and
keep host memory as long as the engine lives: about 10 MiB with MiniLM. The other shapes run on its
generic kernels.
"""

cimport cython

cdef Py_ssize_t FIRST_SHAPES = 8  # get them at once
cdef Py_ssize_t SHAPE_LIMIT = 256
cdef unsigned long long CALLS_TO_EARN = 32


@cython.final
@cython.no_gc
cdef class Specialties:
    def __cinit__(self):
        self.extents = set()

    cdef int weigh(self, Form form, bint lasting) except -1:
        """Count a call of a form that is new or `generic`, and decide whether it stays so.

        A `lasting` call goes into the caller's graph, which keeps its kernels.
        """
        form.calls += 1
        if not (form.calls == 1 or form.calls == CALLS_TO_EARN or lasting):
            return 0
        if len(self.extents) < (SHAPE_LIMIT if form.calls > 1 or lasting else FIRST_SHAPES):
            self.extents.add(form.extents)
        form.generic = form.extents not in self.extents
        return 0
