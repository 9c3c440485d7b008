from cuda cimport CUstream

from trtcy.driver._device cimport Device


cdef int hold_for_graph(Device device, CUstream stream, object held) except -1
