from cuda cimport CUstream

from trtcy.model._form cimport Form
from trtcy.model._lane cimport Lane, LaneContext


cdef class Embedding:
    cdef Lane lane
    cdef set used  # each context and form that the graph refers to
    cdef bint tied  # to the graph
    cdef object __weakref__

    cdef int resolve(self, Form form) except -1
    cdef int record(self, Form form, list views, CUstream stream) except -1
    cdef int prime(self, LaneContext context, Form form) except -1
