from trtcy.arrays._view cimport View
from trtcy.driver._device cimport Device


cdef View usable_view(object array, str name, size_t alignment, bint written)
cdef int require_reachable(View view, str name, Device device) except -1
