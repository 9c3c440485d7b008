from trtcy.arrays._view cimport View
from trtcy.model._resident cimport Resident
from trtcy.model._seat cimport Seat


cdef class Counters:
    cdef public unsigned long long replayed, relayed, enqueued, on_cpu, captures, builds


cdef class Runner:
    cdef readonly tuple inputs, outputs
    cdef readonly int ordinal
    cdef readonly Counters counters
    cdef tuple input_names, input_dtypes, output_names

    cdef list admit_inputs(self, arrays)
    cdef list admit_outputs(self, list arrays, list inputs)
    cdef int check_array(self, View view, str role, str name, object dtype) except -1
    cpdef check_output_shapes(self, list targets, list shapes)
    cpdef list infer(self, list inputs)
    cpdef list run(self, list inputs, list targets, View lead)
    cdef list run_with(self, list inputs, Resident resident)
    cpdef list start(self, list inputs, list targets, View lead, Seat seat)
