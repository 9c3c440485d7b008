from NvInferRuntime cimport IRuntimeCache


cdef class Kernels:
    cdef IRuntimeCache native  # empty on the lines whose plans hold their kernels
    cdef object lock  # held around all that may add to them
    cdef set extents  # the input shapes that a `Model` has given kernels of their own
    cdef object __weakref__
