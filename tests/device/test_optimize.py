"""The faster forms are right on a real engine, with no help from the check."""

import pytest

import trtcy
from tests import attention

pytestmark = pytest.mark.gpu_only


@pytest.mark.parametrize("spelling", attention.SPELLINGS)
def test_attention_with_plain_products(spelling):
    source, (x,) = attention.block(spelling)
    with trtcy.load(source, verify=False, fallback=False) as model:
        assert abs(model(x) - trtcy.load(source, device="cpu")(x)).max() < 2e-2
