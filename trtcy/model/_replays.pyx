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
cdef Py_ssize_t SIGHTING_LIMIT = 1 << 14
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
cdef class Replay:
    pass


@cython.final
@cython.no_gc
cdef class Replays:
    """Replays(enabled, refreshes, context_per_graph, gpu_bytes)

    The methods that drop graphs return them, as they may have work queued.
    """

    def __cinit__(self, bint enabled, bint refreshes, bint context_per_graph, size_t gpu_bytes):
        self.graphs = {}
        self.sightings, self.relayed_sightings = {}, {}
        self.enabled = enabled
        self.refreshes = refreshes
        self.limit = gpu_bytes // SHARES_OF_MEMORY
        self.least_size = self.limit // GRAPHS_WITH_CONTEXTS if context_per_graph else 0
        self.credit = FIRST_CREDIT

    cdef void count_call(self) noexcept:
        self.calls += 1
        self.credit = min(self.credit + 1.0 / CAPTURE_SPACING, CREDIT_LIMIT)

    cdef Replay find(self, object key):
        return self.graphs.get(key)

    cdef bint is_stale(self, Replay replay, bint generic) except -1:
        """Count a launch for a form that is `generic` or not, and say whether to capture instead.
        """
        replay.last_call = self.calls
        replay.launches += 1
        self.credit += CREDIT_PER_LAUNCH
        if replay.expired or replay.generic != generic:
            return self.may_capture()
        if replay.launches % LAUNCHES_PER_LOOK or not replay.refresh_age:
            return False
        return self.may_capture() and monotonic() - replay.born >= replay.refresh_age

    cdef Py_ssize_t sight(self, object key, bint relayed) except -1:
        """Count a call that has no graph of its own, and say how many had this key lately."""
        cdef dict sightings = self.relayed_sightings if relayed else self.sightings
        if relayed and self.calls >= self.window_end:
            self.window_end = self.calls + RELAYED_WINDOW
            sightings.clear()
        elif len(sightings) >= SIGHTING_LIMIT:
            sightings.clear()
        key = hash(key)  # which is small, and at worst brings a capture forward
        cdef Py_ssize_t count = sightings.get(key, 0) + 1
        sightings[key] = count
        return count

    cdef bint may_capture(self) noexcept:
        return self.credit >= 1 and self.calls >= self.next_capture

    cdef void note_failure(self) noexcept:
        self.next_capture = self.calls + (CALLS_AFTER_FAILURE << min(self.failures, 20))
        self.failures += 1

    cdef Replay remove(self, object key):
        cdef Replay replay = self.graphs.pop(key, None)
        if replay is not None:
            self.size -= replay.size
        return replay

    cdef list clear(self):
        return [self.remove(key) for key in list(self.graphs)]

    cdef list expire(self, object context):
        """Have a replaced context's graphs captured again when they are next used.

        Drops those that expired the last time and are still here.
        """
        cdef Replay replay
        cdef list dropped = []
        for key, replay in list(self.graphs.items()):
            if replay.expired:
                dropped.append(self.remove(key))
            replay.expired = replay.context is context
        return dropped

    cdef list store(self, object key, Replay replay):
        """Keep a graph, and drop those that are idle or in its way."""
        cdef Replay other = self.remove(key)
        cdef list dropped = [] if other is None else [other]
        cdef double now = monotonic()
        replay.born = now if other is None or other.generic else other.born
        if self.refreshes and not replay.generic and now - replay.born < LAST_REFRESH_SECONDS:
            replay.refresh_age = max(FIRST_REFRESH_SECONDS, 4 * (now - replay.born))
        replay.size = max(BYTES_PER_GRAPH + BYTES_PER_NODE * replay.nodes, self.least_size)
        replay.last_call = self.calls
        while self.graphs:
            coldest = self.find_cold()
            if self.calls - (<Replay>self.graphs[coldest]).last_call < IDLE_CALLS:
                if self.size + replay.size <= self.limit:
                    break
                self.next_capture = self.calls + CAPTURE_SPACING
            dropped.append(self.remove(coldest))
        self.graphs[key] = replay
        self.size += replay.size
        self.sightings.pop(hash(key), None)
        self.relayed_sightings.pop(hash(key), None)
        self.credit -= 1
        self.failures = 0
        return dropped

    cdef object find_cold(self):
        """The key of the least recently used of the next few graphs, which take turns."""
        cdef Replay replay, coldest = None
        for key in list(itertools.islice(self.graphs, EVICTION_SAMPLE)):
            replay = self.graphs.pop(key)
            self.graphs[key] = replay
            if coldest is None or replay.last_call < coldest.last_call:
                found, coldest = key, replay
        return found
