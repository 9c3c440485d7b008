from trtcy.driver._work cimport Work


cpdef watch(Work work)
