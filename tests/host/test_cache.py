import os
import signal

import pytest

import trtcy
from tests import models, processes
from trtcy.cache import Cache, entry_name


@pytest.fixture
def cache(tmp_path):
    return Cache.choose(tmp_path)


def test_entries_live_in_a_versioned_folder(cache, tmp_path):
    assert cache.get_or_make("a.plan", lambda: b"one") == b"one"
    assert cache.get_or_make("a.plan", pytest.fail) == b"one"
    assert (tmp_path / "v1" / "a.plan").read_bytes().endswith(b"one")
    assert entry_name("plan", 1, 2) != entry_name("plan", 12)


def test_least_recently_used_entries_go_first(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTCY_CACHE_MIB", "1")
    cache = Cache.choose(tmp_path)
    a, b, c, d, huge = (entry_name("plan", index) for index in range(5))
    for age, name in enumerate([a, b, c]):
        cache.put(name, bytes(300_000))
        os.utime(cache.folder / name, (age, age))
    cache.get(a)
    cache.put(d, bytes(300_000))
    cache.put(huge, bytes(2_000_000))
    assert {path.name for path in cache.folder.iterdir()} == {a, c, d}


@pytest.mark.parametrize("action", ["clear", "trim"])
def test_only_entries_are_deleted(tmp_path, monkeypatch, command, action):
    monkeypatch.setenv("TRTCY_CACHE_MIB", "1")
    monkeypatch.setenv("TRTCY_CACHE_DIR", str(tmp_path))
    cache, digits = Cache.choose(True), "0123456789abcdef" * 2
    cache.put(entry := entry_name("plan"), bytes((1 << 20) - 16))
    names = ["model.onnx", "model.plan", "a.model", "download.part", ".a.part", "notes", "a.b/c"]
    names += [f"{digits}.onnx", f"{digits}.plan", *(f"locks/{n:03x}" for n in range(4096))]
    own = {cache.folder / name: name.encode() for name in names}
    own[cache.folder / "copy.plan"] = (cache.folder / entry).read_bytes()
    for path, data in own.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
        os.utime(path, (0, 0))
    (link := cache.folder / f"{digits}.kernels").symlink_to("copy.plan")
    (folder := cache.folder / f"{digits}.model").mkdir()
    os.utime(cache.folder / entry, (1, 1))
    if action == "clear":
        command("doctor --clear-cache")
    else:
        trtcy.load(models.mlp(), device="cpu").close()
    assert not (cache.folder / entry).exists()
    assert all(path.read_bytes() == data for path, data in own.items())
    assert link.is_symlink() and folder.is_dir()


def test_an_entry_is_not_written_through_a_link(cache, tmp_path):
    (notes := tmp_path / "notes").write_text("mine")
    cache.folder.mkdir()
    (cache.folder / (name := entry_name("plan"))).symlink_to(notes)
    cache.put(name, b"one")
    assert (cache.get(name), notes.read_text()) == (b"one", "mine")


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[::-1], lambda _: b""])
def test_damaged_entry_is_a_miss(cache, damage, caplog):
    cache.put("a.plan", b"payload")
    path = cache.folder / "a.plan"
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get_or_make("a.plan", lambda: b"again") == cache.get("a.plan") == b"again"
    assert caplog.text.count("ignoring the damaged") == 1


def test_unwritable_folder_costs_only_a_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert Cache.choose(tmp_path / "file").get_or_make("a.plan", lambda: b"one") == b"one"
    assert "could not write to the cache" in caplog.text


def test_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("TRTCY_CACHE_DIR", str(tmp_path))
    assert Cache.choose(True).folder.parent == tmp_path
    assert Cache.choose(False).get_or_make("a.plan", lambda: b"one") == b"one"
    assert list(tmp_path.iterdir()) == []
    monkeypatch.setenv("TRTCY_CACHE_MIB", "2 GB")
    with pytest.raises(trtcy.ArgumentError, match="TRTCY_CACHE_MIB"):
        Cache.choose(True)


def test_writer_killed_halfway(cache, tmp_path):  # F6
    script = """
    import resource, signal
    from trtcy.cache import Cache
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
    Cache.choose(sys.argv[1]).get_or_make("a.plan", lambda: bytes(100_000))
    """
    assert processes.run(script, tmp_path)[0] == -signal.SIGXFSZ
    (partial,) = cache.folder.glob("*.part")
    os.utime(partial, (0, 0))
    assert cache.get_or_make("a.plan", lambda: b"whole") == b"whole"
    assert not partial.exists()
