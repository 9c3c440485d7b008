from cuda cimport OwnedEvent


cdef int await_event(OwnedEvent event) except -1
