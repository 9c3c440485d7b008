from trtcy.arrays._device_data cimport DeviceTensorData
from trtcy.arrays._view cimport OwnArray, View
from trtcy.driver._work cimport Work


cdef DeviceTensorData send(View source, tuple shape, object stream, object device_name)
cdef View read_source(object source, OwnArray tensor, size_t reach)
cdef Work read_back(View target, View source, object stream)
cdef Work follow(View target, object stream, Work latest)
