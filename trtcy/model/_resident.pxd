from trtcy.arrays._view cimport View


cdef class Resident:
    cdef tuple names
    cdef bytes addresses  # one object for all its calls, so that it is hashed once
    cdef size_t largest  # in bytes
    cdef View lead  # has only a kind and a device
    cdef readonly list copies
