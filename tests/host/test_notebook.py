"""How objects look in a notebook and at a prompt."""

from xml.etree import ElementTree

import numpy

import trtcy
from tests import models

NAME = "<img src=x onerror=alert(1)>&$x$"


def rows(thing):
    table = ElementTree.fromstring(thing._repr_html_())
    return [[cell.text for cell in row] for row in table.find("tbody")]


def test_ports():
    model = models.graph([("Neg", NAME, "y")], {NAME: ["n", 8]}, {"y": ["n", 8]})
    with trtcy.load(model, device="cpu", dims={"n": (1, 2, 4)}) as loaded:
        assert rows(loaded)[0] == ["input", NAME, "float32", "['n', 8]", "(1, 8) to (4, 8)"]
    assert loaded._repr_html_() is None
    assert [row[:2] for row in rows(trtcy.Network.from_onnx(model))] == [
        ["input", NAME],
        ["output", "y"],
    ]


def test_callbacks():
    profile, collector = trtcy.LayerProfile(), trtcy.TensorCollector()
    profile.report_layer_time(NAME, 1.0)
    collector.process_debug_tensor(NAME, numpy.ones(3))
    assert rows(profile)[0][-1] == rows(collector)[0][0] == NAME
    assert repr(profile).splitlines()[1].endswith(NAME)
