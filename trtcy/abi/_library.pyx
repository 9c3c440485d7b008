"""The one TensorRT library of this process, and the bridge from its log to `logging`."""

cimport cython
from libc.stdint cimport int32_t, uintptr_t
from libcpp.vector cimport vector
from NvInferPlugin cimport IPluginRegistry, initLibNvInferPlugins
from trtcy_abi cimport Declaration, Message, declaration, kMethodCount, pthread_atfork

from trtcy.abi._process cimport process

import ctypes
import logging
import re

from trtcy.abi import locate
from trtcy.abi.table import find_table
from trtcy.errors import LibraryError, UnsupportedError
from trtcy.plan import describe_version
from trtcy.text import printable

# By ILogger::Severity, whose numbers are the same in every version.
_LEVELS = (logging.CRITICAL, logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)
# Warnings about what trtcy checks itself, and those that sound exports draw.
_NOISE = re.compile(
    r"Make sure .* has Int64 binding|Profile k\w+ values are not self-consistent"
    r"|kSTRIPPED_WEIGHTS_SIZE is queried|UINT8 data .* is being converted to INT32"
    r"|Providing user-owned deserialization memory"
    r"|zeroIsPlaceHolder=true|is unused or used only at compile-time"
)

logger = logging.getLogger("trtcy.tensorrt")

cdef Library _library = None
cdef NativeLibrary* _native = NULL

ctypedef int32_t (*VersionQuery)() noexcept nogil


@cython.final
cdef class Library:
    """An open TensorRT. It is never closed, as TensorRT keeps its first logger for good."""

    def __init__(self, line: str | None) -> None:
        cdef Declaration method
        shared, self.path = locate.open_library(line)
        cdef void* query = _symbol(shared, "getInferLibVersion")
        if query == NULL:
            raise LibraryError(f"{self.path} is not TensorRT: it has no getInferLibVersion")
        number = (<VersionQuery>query)()
        if number < 10_000:  # before 10, the major version counted thousands
            raise LibraryError(
                f"{self.path} is TensorRT {number // 1000}; trtcy needs 10, 11 or TensorRT-RTX"
            )
        query = _symbol(shared, "getInferLibBuildVersion")
        build = (<VersionQuery>query)() if query else 0
        self.version = (number // 10_000, number // 100 % 100, number % 100, build)
        self.line = "rtx" if self.version[0] < 10 else str(self.version[0])
        try:
            self.table = find_table(self.line, self.version)
        except LibraryError as error:
            raise LibraryError(f"cannot use {self.path}: {error}") from None

        self.native = new NativeLibrary()
        self.native.process = process()
        self.native.name = describe_version(self.line, self.version).encode()
        self.native.version = number
        self.native.create_runtime = _symbol(shared, "createInferRuntime_INTERNAL")
        self.native.create_refitter = _symbol(shared, "createInferRefitter_INTERNAL")
        self.native.create_builder = _symbol(shared, "createInferBuilder_INTERNAL")
        for index in range(kMethodCount):
            method = declaration(index)
            slot = self.table.slot(method.name.decode(), method.signature.decode())
            self.native.slots[index] = -1 if slot is None else slot
        self.native.define_callbacks()
        self._shared = shared
        if standard := locate.open_standard_plugins(self.path, self.line):
            query = _symbol(standard, "initLibNvInferPlugins")
            if query == NULL or not initLibNvInferPlugins(self.native, query):
                logger.warning("the standard plugins beside %s did not start", self.path)

    cdef void* parser_entry(self, str name) except NULL:
        if self.table.parser_version is None:
            raise UnsupportedError(f"the table of {self.table} was made without NvOnnxParser.h")
        if self._parser is None:
            self._parser = locate.open_parser(self.path, self.line)
        cdef void* entry = _symbol(self._parser, name)
        if entry == NULL:
            raise LibraryError(f"the ONNX parser beside {self.path} has no {name}")
        return entry

    cpdef list flush_log(self):
        """Pass the messages so far to `logging`, and return those that are warnings or worse."""
        cdef vector[Message] messages
        cdef list warnings = []
        if self.native.log.waiting():
            messages = self.native.log.take()
            for message in messages:
                level = _LEVELS[min(max(message.severity, 0), 4)]
                text = message.text.decode("utf-8", "replace").rstrip()
                logger.log(logging.DEBUG if _NOISE.search(text) else level, "%s", printable(text))
                if level >= logging.WARNING:
                    warnings.append(text)
        cdef int wanted = logger.getEffectiveLevel()
        self.native.log.threshold.store(4 if wanted <= 10 else 3 if wanted <= 20 else 2)
        return warnings

    @property
    def is_lean(self) -> bool:
        """Whether it only runs plans."""
        return self.native.create_builder == NULL

    def count_plugins(self) -> int:
        """How many are registered."""
        return _registry(self).getNbCreators()

    def register_plugins(self, const char* path) -> None:
        """Have TensorRT ask a library for its plugins."""
        cdef IPluginRegistry registry = _registry(self)
        with nogil:
            registry.loadLibrary(path)

    def echo_errors(self) -> None:
        """Also write each error to stderr at once, where it survives a crash."""
        self.native.log.echo_errors.store(True)

    def __str__(self) -> str:
        return f"{describe_version(self.line, self.version)} at {self.path}"


cpdef Library get_library(str line=None):
    """This process's library. The first call chooses it, and prefers `line`."""
    global _library, _native
    cdef Library opened
    if _library is None:
        opened = Library(line)
        if _library is None:  # else another thread was faster
            _library, _native = opened, opened.native
            pthread_atfork(_lock_log, _unlock_log, _unlock_log)
    _library.flush_log()
    return _library


cdef IPluginRegistry _registry(Library library) except *:
    cdef void* entry = _symbol(library._shared, "getPluginRegistry")
    return IPluginRegistry.getPluginRegistry(library.native, entry)


cdef void* _symbol(shared, str name) except? NULL:
    function = getattr(shared, name, None)
    return <void*><uintptr_t>ctypes.cast(function, ctypes.c_void_p).value if function else NULL


cdef void _lock_log() noexcept nogil:
    _native.log.lock()


cdef void _unlock_log() noexcept nogil:
    _native.log.unlock()
