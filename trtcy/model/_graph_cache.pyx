"""A lane's captured graphs, and when a capture is worth its cost."""

cimport cython
from cpython.time cimport monotonic

import itertools

# The graphs may take this share of the GPU's memory, by an estimate from their nodes.
cdef size_t SHARES_OF_MEMORY = 64
cdef size_t BYTES_PER_GRAPH = 112 << 10, BYTES_PER_NODE = 4 << 10
cdef size_t GRAPHS_WITH_CONTEXTS = 16
cdef unsigned long long IDLE_CALLS = 1 << 17  # after which a graph gives way, even with room left
cdef Py_ssize_t EVICTION_SAMPLE = 8
cdef Py_ssize_t MISS_LIMIT = 1 << 14
# Addresses that a relay serves are counted over this many calls. Without an end to that count,
# every pair of an allocator's blocks would get a graph in time.
cdef unsigned long long RELAYED_WINDOW = 1 << 12
# A capture costs about six plain enqueues, and is paid from a credit. Launches earn it, as each
# saves an enqueue. Without them captures are this many calls apart, as they are in a full cache,
# which keeps a workload that defeats the cache within a few percent of plain enqueues.
cdef unsigned long long CAPTURE_SPACING = 512
cdef double CREDIT_PER_LAUNCH = 0.25
cdef double FIRST_CREDIT = 256
cdef double CREDIT_LIMIT = 1024
cdef unsigned long long CALLS_AFTER_FAILURE = 128  # doubled by each failure in a row
# TensorRT-RTX compiles kernels for each new shape in the background, and does not say when it is
# done. A graph keeps the kernels of its capture, so one in use is captured again at this age, and
# then whenever its age has grown fourfold.
cdef double FIRST_REFRESH_SECONDS = 0.5
cdef double LAST_REFRESH_SECONDS = 30
cdef unsigned long long LAUNCHES_PER_LOOK = 32  # at the clock


@cython.final
@cython.no_gc
cdef class CapturedGraph:
    """One enqueue as a CUDA graph, with the objects that its nodes refer to."""


@cython.final
@cython.no_gc
cdef class GraphCache:
    """GraphCache(enabled, refreshes, context_per_graph, gpu_bytes)

    The methods that drop graphs return them, as they may have work queued.
    """

    def __cinit__(self, bint enabled, bint refreshes, bint context_per_graph, size_t gpu_bytes):
        self.graphs = {}
        self.misses, self.relayed_misses = {}, {}
        self.enabled = enabled
        self.refreshes = refreshes
        self.limit = gpu_bytes // SHARES_OF_MEMORY
        self.least_size = self.limit // GRAPHS_WITH_CONTEXTS if context_per_graph else 0
        self.credit = FIRST_CREDIT

    cdef void count_call(self) noexcept:
        self.calls += 1
        self.credit = min(self.credit + 1.0 / CAPTURE_SPACING, CREDIT_LIMIT)

    cdef CapturedGraph find(self, object key):
        return self.graphs.get(key)

    cdef bint is_stale(self, CapturedGraph captured, bint generic) except -1:
        """Count a launch, and say whether to capture again. `generic` is the signature's."""
        captured.last_call = self.calls
        captured.launches += 1
        self.credit += CREDIT_PER_LAUNCH
        if captured.expired or captured.generic != generic:
            return self.may_capture()
        if captured.launches % LAUNCHES_PER_LOOK or not captured.refresh_age:
            return False
        return self.may_capture() and monotonic() - captured.born >= captured.refresh_age

    cdef Py_ssize_t count_miss(self, object key, bint relayed) except -1:
        """Count a call that has no graph of its own, and say how many had this key lately."""
        cdef dict misses = self.relayed_misses if relayed else self.misses
        if relayed and self.calls >= self.window_end:
            self.window_end = self.calls + RELAYED_WINDOW
            misses.clear()
        elif len(misses) >= MISS_LIMIT:
            misses.clear()
        key = hash(key)  # which is small, and at worst brings a capture forward
        cdef Py_ssize_t count = misses.get(key, 0) + 1
        misses[key] = count
        return count

    cdef bint may_capture(self) noexcept:
        return self.credit >= 1 and self.calls >= self.next_capture

    cdef void note_failure(self) noexcept:
        self.next_capture = self.calls + (CALLS_AFTER_FAILURE << min(self.failures, 20))
        self.failures += 1

    cdef CapturedGraph remove(self, object key):
        cdef CapturedGraph captured = self.graphs.pop(key, None)
        if captured is not None:
            self.size -= captured.size
        return captured

    cdef list clear(self):
        return [self.remove(key) for key in list(self.graphs)]

    cdef int settle(self) except -1:
        """Have the graphs that await newer kernels captured once more, and then left alone."""
        cdef CapturedGraph captured
        for captured in self.graphs.values():
            if captured.refresh_age:
                captured.born -= LAST_REFRESH_SECONDS
                captured.expired = True
                self.credit += 1
        return 0

    cdef list drop_generic(self):
        pairs = list(self.graphs.items())
        return [self.remove(key) for key, each in pairs if (<CapturedGraph>each).generic]

    cdef list expire(self, object context):
        """Have a replaced context's graphs captured again when they are next used.

        Drops those that expired the last time and are still here.
        """
        cdef CapturedGraph captured
        cdef list dropped = []
        for key, captured in list(self.graphs.items()):
            if captured.expired:
                dropped.append(self.remove(key))
            captured.expired = captured.context is context
        return dropped

    cdef list store(self, object key, CapturedGraph captured):
        """Keep a graph, and drop those that are idle or in its way."""
        cdef CapturedGraph other = self.remove(key)
        cdef list dropped = [] if other is None else [other]
        cdef double now = monotonic()
        captured.born = now if other is None or other.generic else other.born
        if self.refreshes and not captured.generic and now - captured.born < LAST_REFRESH_SECONDS:
            captured.refresh_age = max(FIRST_REFRESH_SECONDS, 4 * (now - captured.born))
        captured.size = max(BYTES_PER_GRAPH + BYTES_PER_NODE * captured.nodes, self.least_size)
        captured.last_call = self.calls
        while self.graphs:
            coldest = self.find_cold()
            if self.calls - (<CapturedGraph>self.graphs[coldest]).last_call < IDLE_CALLS:
                if self.size + captured.size <= self.limit:
                    break
                self.next_capture = self.calls + CAPTURE_SPACING
            dropped.append(self.remove(coldest))
        self.graphs[key] = captured
        self.size += captured.size
        self.misses.pop(hash(key), None)
        self.relayed_misses.pop(hash(key), None)
        self.credit -= 1
        self.failures = 0
        return dropped

    cdef object find_cold(self):
        """The key of the least recently used of the next few graphs, which take turns."""
        cdef CapturedGraph captured, coldest = None
        for key in list(itertools.islice(self.graphs, EVICTION_SAMPLE)):
            captured = self.graphs.pop(key)
            self.graphs[key] = captured
            if coldest is None or captured.last_call < coldest.last_call:
                found, coldest = key, captured
        return found
