"""What `trtcy.compat` does without a GPU."""

import importlib.util

import pytest

from tests import processes


def test_types_are_those_of_nvidias_bindings():
    if importlib.util.find_spec("tensorrt_rtx_bindings") is None:
        pytest.skip("NVIDIA's bindings are not installed")
    script = """
    import tensorrt_rtx_libs, tensorrt_rtx_bindings as theirs, trtcy.compat as ours
    for each in ours.DataType:
        twin = getattr(theirs.DataType, each.name)
        assert (int(twin), str(twin)) == (each, str(each))
        assert twin.itemsize == each.itemsize or each.name == "E8M0"  # for which they give None
    for each in ours.Logger.Severity:
        assert int(getattr(theirs.Logger, each.name)) == each
    a, b = ours.Dims([2, -1, 3]), theirs.Dims([2, -1, 3])
    assert (str(a), a[1:], a[-1], ours.volume(a)) == (str(b), b[1:], b[-1], theirs.volume(b))
    """
    assert processes.run(script) == (0, "", "")
