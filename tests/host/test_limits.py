"""Input past a limit is refused under a cap on memory and on processor time."""

import os

import onnx
import pytest
from onnx import helper

import trtcy
from tests import models, processes
from tests.host.test_plan import make_plan
from trtcy import files

CAPPED = """
import resource, psutil, trtcy.graph.legalize
trtcy.load, trtcy.Network.from_onnx(models.mlp())
memory = psutil.Process().memory_info().vms + (256 << 20)
resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 20,) * 2)
for path in sys.argv[1:]:
    try:
        (trtcy.Network.from_onnx if path.endswith(".onnx") else trtcy.load)(path)
        print("accepted")
    except (trtcy.PlanError, trtcy.BuildError) as error:
        print(repr(error))
"""


def sparse(path, size, *parts):
    with path.open("wb") as file:
        for offset, data in parts:
            os.pwrite(file.fileno(), data, offset)
        file.truncate(size)


def prefixed(text):
    return len(text).to_bytes(4, "little") + text + make_plan()


def nested(depth):
    return b'{"a": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


def calling(depth, fan_out, last="Neg"):
    """Each function calls the next that many times."""
    model = models.graph([("f0", "x", "y")], {"x": [2]}, {"y": [2]})
    model.graph.node[0].domain = "local"
    model.opset_import.append(helper.make_opsetid("local", 1))
    for level in range(depth):
        callee = f"f{level + 1}" if level + 1 < depth else last
        domain = "local" if callee.startswith("f") else ""
        body = [
            helper.make_node(callee, [f"t{n}"], [f"t{n + 1}"], domain=domain)
            for n in range(fan_out)
        ]
        ports = ["t0"], [f"t{fan_out}"]
        model.functions.append(
            helper.make_function("local", f"f{level}", *ports, body, model.opset_import)
        )
    return model.SerializeToString()


def branching(depth):
    model = models.graph([("If", "c", "y")], {"c": ("bool", []), "x": [2]}, {"y": [2]})
    node = model.graph.node[0]
    for level in range(depth):
        for side in "else", "then":
            inner = node.attribute.add(name=f"{side}_branch", type=onnx.AttributeProto.GRAPH).g
            inner.output.add(name=f"{side}{level}")
            added = inner.node.add(op_type="Neg", input=["x"], output=[f"{side}{level}"])
        node = added
        if level + 1 < depth:
            node.op_type, node.input[0] = "If", "c"
    return model.SerializeToString()


def test_past_each_limit(tmp_path):
    length = files.METADATA_LIMIT + 1
    header = make_plan()[:16] + (1 << 40).to_bytes(8, "little") + bytes(4)
    sparse(tmp_path / "large.onnx", files.ONNX_LIMIT + 1, (0, b"\x08\x0a"))
    sparse(tmp_path / "large.plan", files.PLAN_LIMIT + 1, (0, make_plan()))
    sparse(tmp_path / "half.plan", 50 << 30, (0, header))
    sparse(tmp_path / "video", 50 << 30, (0, b"RIFF"))
    sparse(
        tmp_path / "prefix", 1 << 30, (0, length.to_bytes(4, "little")), (4 + length, make_plan())
    )
    (tmp_path / "device").symlink_to("/dev/zero")
    expected = {
        "large.onnx": "past the limit of 2 GiB for ONNX; save it with save_as_external_data",
        "large.plan": "past the limit of 512 GiB",
        "half.plan": "is cut short",
        "video": "is neither",
        "device": "is neither",
        "prefix": "metadata, past the limit of 16,777,216",
    }
    for name, data, message in (
        ("deep", prefixed(nested(101)), "nested past the limit of 100"),
        ("deeper", prefixed(nested(4_000_000)), "nested past the limit of 100"),
        ("wide.onnx", calling(40, 2), "past the limit of 1,000,000 nodes"),
        ("long.onnx", calling(101, 1), "100 calls deep"),
        ("cycle.onnx", calling(3, 1, "f0"), "calls itself"),
        ("some.onnx", branching(25), "nested structures that exceed the maximum"),
        ("branches.onnx", branching(40), "nested past protobuf's limit"),
    ):
        (tmp_path / name).write_bytes(data)
        expected[name] = message
    status, out, err = processes.run(CAPPED, *(tmp_path / name for name in expected))
    assert status == 0, err
    for (name, message), line in zip(expected.items(), out.splitlines(), strict=True):
        assert name in line and message in line, line


def test_at_each_limit():
    assert "a" in trtcy.Plan.load(prefixed(nested(100))).metadata
    assert trtcy.Plan.load(prefixed(b'{"a": 1}'.ljust(files.METADATA_LIMIT))).metadata == {"a": 1}
    assert trtcy.Network.from_onnx(calling(100, 1)).num_layers >= 1
    assert trtcy.Network.from_onnx(calling(8, 2)).num_layers >= 256
    assert trtcy.Network.from_onnx(branching(23)).num_layers > 23


def test_external_data_through_links(tmp_path):  # F4
    source = models.save_with_external_data(models.mlp(2), tmp_path / "source")
    (folder := tmp_path / "hub" / "snapshots" / "main" / "onnx").mkdir(parents=True)
    for shard, name in enumerate(["model.onnx", "weights.bin"]):
        (blob := tmp_path / "hub" / "blobs" / str(shard) / "content").parent.mkdir(parents=True)
        blob.write_bytes(source.with_name(name).read_bytes())
        (folder / name).symlink_to(f"../../../blobs/{shard}/content")
    (tmp_path / "shortcut").symlink_to(folder)
    for path in folder, tmp_path / "shortcut":
        assert trtcy.Network.from_onnx(path / "model.onnx").num_layers >= 3

    (secret := tmp_path / "secret").write_bytes(bytes(1000))
    for model in source, folder / "model.onnx":
        model.with_name("weights.bin").unlink()
        model.with_name("weights.bin").symlink_to(secret)
        for use in trtcy.build, lambda path: trtcy.load(path, device="cpu"):
            with pytest.raises(trtcy.BuildError, match=r"a link to '.*secret', outside its folder"):
                use(model)


def test_a_weight_in_a_side_file_needs_no_length(tmp_path):
    path = models.save_with_external_data(models.mlp(2), tmp_path)
    whole = bytes(trtcy.build(path, isolate=False))
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        assert tensor.external_data.pop().key == "length"
    path.write_bytes(model.SerializeToString())
    assert bytes(trtcy.build(path, isolate=False)) == whole
