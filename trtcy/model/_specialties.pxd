from trtcy.model._form cimport Form
from trtcy.runtime._kernels cimport Kernels


cdef int weigh(Form form, Kernels kernels, bint lasting) except -1
