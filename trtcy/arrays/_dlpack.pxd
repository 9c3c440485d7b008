from trtcy.arrays._view cimport View


cdef object to_capsule(View view, object max_version, bint copied)
