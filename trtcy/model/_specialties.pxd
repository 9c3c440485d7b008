from trtcy.model._form cimport Form


cdef class Specialties:
    cdef set extents

    cdef int weigh(self, Form form, bint lasting) except -1
