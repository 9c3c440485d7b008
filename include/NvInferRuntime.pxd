# Each class is a counted reference, not a pointer. A method that fails raises.

from cuda cimport CUevent, CUstream, NativeDevice
from libc.stdint cimport int32_t, int64_t, uint64_t
from libcpp cimport bool
from libcpp.memory cimport shared_ptr
from libcpp.string cimport string
from libcpp.vector cimport vector
from trtcy_abi cimport NativeLibrary, NativeRecorder, translate


cdef extern from "trtcy/runtime.hpp" namespace "trtcy::nvinfer1" nogil:
    ctypedef int32_t DataType
    ctypedef int32_t ExecutionContextAllocationStrategy
    ctypedef int32_t LayerInformationFormat
    ctypedef int32_t OptProfileSelector
    ctypedef int32_t ProfilingVerbosity
    ctypedef int32_t TensorFormat
    ctypedef int32_t TensorIOMode
    ctypedef int32_t TensorLocation

    ctypedef struct Dims:
        int32_t nbDims
        int64_t d[8]

    ctypedef void** HookState "trtcy::Hooks::State"

    ctypedef struct Handlers "trtcy::Hooks::Handlers":
        void (*layer_time)(HookState, const char*, float) noexcept
        void* (*reallocate_output)(HookState, const char*, uint64_t, uint64_t, CUstream) noexcept
        void (*notify_shape)(HookState, const char*, const Dims&) noexcept
        void* (*allocate)(HookState, uint64_t, uint64_t, CUstream) noexcept
        void (*deallocate)(HookState, void*, CUstream) noexcept
        void (*debug_tensor)(
            HookState, const char*, const void*, TensorLocation, DataType, const Dims&, CUstream
        ) noexcept

    cdef cppclass NativeHooks "trtcy::Hooks":
        NativeHooks(const NativeLibrary*, Handlers, void* state) except +translate
        void* state

    cdef cppclass Interface:
        string kind
        int32_t major, minor, language

    cdef cppclass IHostMemory:
        const char* data() except +translate
        size_t size() except +translate

    cdef cppclass IRuntimeCache:
        bool operator bool()
        bool operator!()
        void reset()
        IHostMemory serialize() except +translate
        void deserialize(const void*, size_t) except +translate

    cdef cppclass IRuntimeConfig:
        bool operator bool()
        bool operator!()
        ExecutionContextAllocationStrategy getExecutionContextAllocationStrategy(
        ) except +translate

    cdef cppclass IExecutionContext:
        bool operator bool()
        bool operator!()
        void reset()
        void setName(const char*) except +translate
        string getName() except +translate
        void setDebugSync(bool) except +translate
        bool getDebugSync() except +translate
        void setNvtxVerbosity(ProfilingVerbosity) except +translate
        ProfilingVerbosity getNvtxVerbosity() except +translate
        void setPersistentCacheLimit(size_t) except +translate
        size_t getPersistentCacheLimit() except +translate
        IRuntimeConfig getRuntimeConfig() except +translate
        void setInputShape(const char*, const Dims&) except +translate
        Dims getTensorShape(const char*) except +translate
        Dims getTensorStrides(const char*) except +translate
        int64_t getMaxOutputSize(const char*) except +translate
        void setTensorAddress(const char*, void*) except +translate
        int32_t inferShapes() except +translate
        void setOptimizationProfileAsync(int32_t, CUstream) except +translate
        void setDeviceMemoryV2(void*, int64_t) except +translate
        size_t updateDeviceMemorySizeForShapes() except +translate
        bool isStreamCapturable(CUstream) except +translate
        void setAuxStreams(vector[CUstream]) except +translate
        void setInputConsumedEvent(CUevent) except +translate
        void enqueueV3(CUstream) except +translate
        void executeV2(const vector[void*]&) except +translate
        void borrow(shared_ptr[NativeHooks])
        void setProfiler() except +translate
        void setOutputAllocator(const char*, bool attach) except +translate
        void setTemporaryStorageAllocator(bool attach) except +translate
        void setDebugListener(bool attach) except +translate
        void setErrorRecorder(shared_ptr[NativeRecorder]) except +translate
        void* getProfiler() except +translate
        void* getOutputAllocator(const char*) except +translate
        void* getTemporaryStorageAllocator() except +translate
        void* getDebugListener() except +translate
        void* getErrorRecorder() except +translate
        Interface describe(const void* callback) except +translate
        void setEnqueueEmitsProfile(bool) except +translate
        void reportToProfiler() except +translate
        void setTensorDebugState(const char*, bool) except +translate
        bool getDebugState(const char*) except +translate
        void setAllTensorsDebugState(bool) except +translate
        void setUnfusedTensorsDebugState(bool) except +translate
        bool getUnfusedTensorsDebugState() except +translate

    cdef cppclass IEngineInspector:
        bool operator bool()
        bool operator!()
        void reset()
        void setExecutionContext(const IExecutionContext&) except +translate
        string getLayerInformation(int32_t, LayerInformationFormat) except +translate
        string getEngineInformation(LayerInformationFormat) except +translate
        void setErrorRecorder(shared_ptr[NativeRecorder]) except +translate

    cdef cppclass ICudaEngine:
        const char* getName() except +translate
        int32_t getNbLayers() except +translate
        int32_t getNbIOTensors() except +translate
        int32_t getNbOptimizationProfiles() except +translate
        int32_t getNbAuxStreams() except +translate
        ProfilingVerbosity getProfilingVerbosity() except +translate
        int64_t getEngineStat(int32_t) except +translate
        bool isRefittable() except +translate
        bool isDebugTensor(const char*) except +translate
        const char* getIOTensorName(int32_t) except +translate
        Dims getTensorShape(const char*) except +translate
        DataType getTensorDataType(const char*) except +translate
        TensorIOMode getTensorIOMode(const char*) except +translate
        TensorLocation getTensorLocation(const char*) except +translate
        bool isShapeInferenceIO(const char*) except +translate
        const char* getAliasedInputTensor(const char*) except +translate
        TensorFormat getTensorFormat(const char*, int32_t) except +translate
        int32_t getTensorVectorizedDim(const char*, int32_t) except +translate
        int32_t getTensorComponentsPerElement(const char*, int32_t) except +translate
        Dims getProfileShape(const char*, int32_t, OptProfileSelector) except +translate
        vector[int64_t] getProfileTensorValuesV2(
            const char*, int32_t, OptProfileSelector, size_t count
        ) except +translate
        int64_t getDeviceMemorySizeForProfileV2(int32_t) except +translate
        int64_t getStreamableWeightsSize() except +translate
        int64_t getWeightStreamingAutomaticBudget() except +translate
        void setWeightStreamingBudgetV2(int64_t) except +translate
        IEngineInspector createEngineInspector() except +translate
        IRuntimeCache createRuntimeCache(const IRuntime&) except +translate
        IExecutionContext createExecutionContext(
            ExecutionContextAllocationStrategy, const IRuntimeCache&, int32_t specialization
        ) except +translate

    cdef cppclass IRuntime:
        @staticmethod
        IRuntime createInferRuntime(NativeLibrary*, const NativeDevice*) except +translate
        void setEngineHostCodeAllowed(bool) except +translate
        ICudaEngine deserializeCudaEngine(const void*, size_t) except +translate

cdef extern from "trtcy/refitter.hpp" namespace "trtcy::nvinfer1" nogil:
    ctypedef struct Weights:
        DataType type
        const void* values
        int64_t count

    cdef cppclass IRefitter:
        @staticmethod
        IRefitter createInferRefitter(const ICudaEngine&) except +translate
        vector[string] getAllWeights() except +translate
        vector[string] getMissingWeights() except +translate
        Weights getWeightsPrototype(const char*) except +translate
        void setNamedWeights(const char*, Weights) except +translate
        void refitCudaEngine() except +translate
