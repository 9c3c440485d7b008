from libc.stdint cimport int32_t
from libcpp cimport bool
from trtcy_abi cimport NativeLibrary, translate


cdef extern from "trtcy/plugins.hpp" namespace "trtcy::nvinfer1" nogil:
    cdef cppclass IPluginRegistry:
        @staticmethod
        IPluginRegistry getPluginRegistry(NativeLibrary*, void* entry) except +translate
        int32_t getNbCreators() except +translate
        void loadLibrary(const char* path) except +translate

    bool initLibNvInferPlugins(NativeLibrary*, void* entry)
