from cuda cimport CUstream
from libcpp.vector cimport vector

from trtcy.model._form cimport Form
from trtcy.model._lane cimport Lane, LaneContext
from trtcy.model._resident cimport Resident
from trtcy.model._runner cimport Runner
from trtcy.runtime._core cimport Core


cdef class Embedding:
    cdef Lane lane
    cdef set used  # each context and form that the graph refers to
    cdef bint tied  # to the graph
    cdef object __weakref__

    cdef int resolve(self, Form form) except -1
    cdef int record(self, Form form, list views, Resident resident, CUstream stream) except -1
    cdef int prime(self, LaneContext context, Form form, size_t largest_weight) except -1


cdef Embedding find_embedding(object known, Core core, CUstream stream)
cdef int refuse_waits(
    Runner runner, list views, const vector[char]& by_value, object library
) except -1
cdef object cannot_embed(str obstacle)
