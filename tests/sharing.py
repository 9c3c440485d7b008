"""A state machine that holds several tensors over one storage against a NumPy model."""

import math
import pickle

import numpy
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from numpy.testing import assert_array_equal

import trtcy
from tests.models import values
from trtcy import dtypes

Shared = trtcy.SharedArrayTensorData
DTYPES = [dtypes.from_tensorrt(member) for member in dtypes._NAMES]
SIZE = 24

shapes = st.lists(st.integers(0, 4), max_size=3).map(tuple)
numbers = st.integers(-1, 9)
picks = st.integers(0, 7)


def draw(count, dtype):
    """Small powers of two, which every type holds."""
    return (2 ** (values(count, dtype="uint8") % 3)).astype("float32").astype(dtype)


def assert_same(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert_array_equal(actual.astype("float32"), expected.astype("float32"))


class Mirror:
    """What a tensor should be. `storage` is a NumPy array that its siblings share."""

    def __init__(self, storage, shape, offset, pooled):
        self.storage, self.shape, self.offset, self.pooled = storage, shape, offset, pooled
        self.count = self.reach = math.prod(shape)

    def span(self, count, offset):
        """`None` if the request must be refused."""
        count = max(self.count - offset, 0) if count is None else count
        if min(count, offset) < 0 or offset + count > self.reach:
            return None
        return self.storage[self.offset + offset :][:count]


class Sharing(RuleBasedStateMachine):
    @initialize(dtype=st.sampled_from(DTYPES), kind=st.sampled_from(["array", "bytes", "pool"]))
    def begin(self, dtype, kind):
        storage = draw(SIZE, dtype)
        if kind == "pool":
            tensor = Shared.empty(SIZE, dtype)
            tensor.upload(storage)
        else:
            data = storage.copy() if kind == "array" else bytearray(storage.tobytes())
            tensor = Shared(SIZE, data, dtype=dtype)
        self.dtype, self.views = dtype, []
        self.pairs = [(tensor, Mirror(storage, (SIZE,), 0, kind == "pool"))]

    def pick(self, index):
        return self.pairs[index % len(self.pairs)]

    @rule(index=picks, shape=shapes, offset=numbers)
    def share(self, index, shape, offset):
        tensor, mirror = self.pick(index)
        start = mirror.offset + offset
        if offset < 0 or start + math.prod(shape) > mirror.storage.size:
            with pytest.raises(trtcy.BoundsError):
                Shared(shape, tensor, offset)
        else:
            new = Mirror(mirror.storage, shape, start, mirror.pooled)
            self.pairs.append((Shared(shape, tensor, offset), new))

    @rule(index=picks, at=numbers)
    def set_and_get(self, index, at):
        tensor, mirror = self.pick(index)
        value = draw(1, self.dtype)[0]
        if (span := mirror.span(1, at)) is None:
            for use in (lambda: tensor.get(at), lambda: tensor.set(at, value)):
                with pytest.raises(IndexError):
                    use()
            return
        assert_same(tensor.get(at), span[0])
        tensor.set(at, value)
        span[0] = value

    @rule(index=picks, source=st.none() | picks, count=st.none() | numbers, offset=numbers)
    def upload(self, index, source, count, offset):
        """The source is new, or a tensor that may overlap."""
        tensor, mirror = self.pick(index)
        data = expected = draw(8, self.dtype)
        if source is not None:
            data, expected = self.pick(source)[0], self.pick(source)[1].span(None, 0).copy()
        taken = Mirror(expected, expected.shape, 0, False).span(count, offset)
        if taken is None or (span := mirror.span(taken.size, 0)) is None:
            with pytest.raises(trtcy.BoundsError):
                tensor.upload(data, count, offset)
        else:
            tensor.upload(data, count, offset)
            span[:] = taken

    @rule(index=picks, count=st.none() | numbers, offset=numbers)
    def download_and_view(self, index, count, offset):
        tensor, mirror = self.pick(index)
        if (span := mirror.span(count, offset)) is None:
            for use in (tensor.download, tensor.view):
                with pytest.raises(trtcy.BoundsError):
                    use(count, offset)
        else:
            self.views.append((tensor.download(count, offset), span.copy()))
            self.views.append((tensor.view(count, offset), span))

    @rule(index=picks)
    def write_through_numpy(self, index):
        tensor, mirror = self.pick(index)
        expected, lent = mirror.span(None, 0).reshape(mirror.shape), numpy.asarray(tensor)
        lent[...] = expected[...] = draw(mirror.count, self.dtype).reshape(mirror.shape)
        self.views.append((lent, expected))

    @rule(index=picks, count=st.integers(0, 2 * SIZE))
    def reserve(self, index, count):
        tensor, mirror = self.pick(index)
        old = mirror.storage
        moves = count > old.size - mirror.offset
        if moves and (not mirror.pooled or sum(m.storage is old for _, m in self.pairs) > 1):
            with pytest.raises(trtcy.BoundsError, match="cannot move"):
                tensor.reserve(count)
            return
        tensor.reserve(count)
        mirror.reach = max(mirror.reach, count)
        if moves:
            added = draw(mirror.offset + count - old.size, self.dtype)
            tensor.array[old.size :] = added
            mirror.storage = numpy.concatenate([old, added])

    @rule(index=picks, how=st.sampled_from([Shared.clone, lambda t: pickle.loads(pickle.dumps(t))]))
    def copy(self, index, how):
        tensor, mirror = self.pick(index)
        new = Mirror(mirror.span(mirror.reach, 0).copy(), mirror.shape, 0, True)
        new.reach = mirror.reach
        self.pairs.append((how(tensor), new))

    def conversions(self):
        return [Shared.to_numpy, lambda tensor, shape: tensor.to_aligned(shape).to_numpy()]

    @rule(index=picks, shape=st.none() | shapes)
    def convert(self, index, shape):
        tensor, mirror = self.pick(index)
        wanted = mirror.shape if shape is None else shape
        for convert in self.conversions():
            if (span := mirror.span(math.prod(wanted), 0)) is None:
                with pytest.raises(trtcy.BoundsError):
                    convert(tensor, shape)
            else:
                self.views.append((convert(tensor, shape), span.reshape(wanted).copy()))

    @rule(index=picks)
    def pin_and_wait(self, index):
        tensor, told = self.pick(index)[0].pin(), []
        tensor.request_readback(told.append)
        tensor.synchronize()
        assert (told, tensor.readback_done) == ([True], True)

    @precondition(lambda self: len(self.pairs) > 1)
    @rule(index=picks)
    def close(self, index):
        tensor, _ = self.pairs.pop(index % len(self.pairs))
        tensor.close()
        with pytest.raises(trtcy.ClosedError):
            tensor.download()

    @invariant()
    def all_agree(self):
        for tensor, mirror in self.pairs:
            assert (tensor.shape, tensor.count) == (mirror.shape, mirror.count)
            assert (tensor.offset, tensor.offset + tensor.capacity) == (
                mirror.offset,
                mirror.storage.size,
            )
            assert_same(tensor.to_numpy(), mirror.span(None, 0).reshape(mirror.shape))
            assert_same(tensor.array, mirror.storage)
        for view, expected in self.views:
            assert_same(view, expected)
