"""Saving changes a file's content, and nothing else about it."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import onnx
import pytest

import trtcy
from tests import models, processes, released
from trtcy import files
from trtcy.abi.table import Table
from trtcy.cli import main

NAME = "10.99.json"  # a table chooses its own name
MODEL = "mlp.onnx"


def by_command(*arguments):
    def save(path):
        assert main([*arguments, str(path)]) == 0

    return save


def save_page(path):
    pytest.importorskip("pygraphviz")
    by_command("inspect", MODEL, "--device", "cpu", "--html")(path)


SAVERS = {
    "plan": (lambda path: released.unpickle("plan").save(path), b"vtrt"),
    "recorder": (lambda path: trtcy.AlgorithmRecorder().save(path), b"{"),
    "table": (lambda path: Table.load(released.FOLDER / NAME).save(path.parent), b"{"),
    "build": (by_command("build", MODEL, "-o"), b"vtrt"),
    "run": (by_command("run", MODEL, "--device", "cpu", "--input", "x.npy", "--output"), b"PK"),
    "inspect": (save_page, b"<!"),
}


@pytest.fixture(autouse=True)
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.mlp(2), MODEL)
    numpy.save("x.npy", models.values(2, 8))
    return tmp_path / NAME


@pytest.mark.parametrize("saver", SAVERS)
def test_a_link_and_the_mode_stay(saver, path):
    save, start = SAVERS[saver]
    Path("store").mkdir()
    (target := Path("store", "private")).write_text("old")
    target.chmod(0o600)
    path.symlink_to(target)
    save(path)
    assert path.readlink() == target
    assert target.read_bytes().startswith(start)
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert list(target.parent.iterdir()) == [target]


@pytest.mark.parametrize("saver", SAVERS)
def test_a_pipe_is_written_in_place(saver, path):
    save, start = SAVERS[saver]
    os.mkfifo(path)
    with ThreadPoolExecutor() as pool, path.open("r+b", buffering=0) as keeps_it_open:
        reader = path.open("rb")
        written = pool.submit(reader.read)
        save(path)
        keeps_it_open.close()
        assert written.result().startswith(start)
        reader.close()
    assert path.is_fifo()


def test_a_new_file_follows_the_umask_even_behind_a_link(path):
    path.symlink_to("new")
    before = os.umask(0o027)
    try:
        files.write_atomically(path, b"new")
    finally:
        os.umask(before)
    assert (path.is_symlink(), Path("new").read_bytes()) == (True, b"new")
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_loop_of_links_is_an_error(path):
    path.symlink_to(path)
    with pytest.raises(OSError, match=f"symbolic links.*{NAME}"):
        files.write_atomically(path, b"new")
    assert path.is_symlink()


def test_a_failed_save_keeps_the_old_file(path):
    path.write_text("old")
    script = """
    import resource
    from pathlib import Path
    from trtcy import files
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    files.write_atomically(Path(sys.argv[1]), bytes(100_000))
    """
    assert f"File too large: '{path}'" in processes.run(script, path)[2]
    assert path.read_text() == "old"
    assert not list(path.parent.glob("*.part"))


def test_a_read_only_file_is_refused(path):
    path.write_text("old")
    path.chmod(0o444)
    path.parent.chmod(0o777)
    script = """
    recorder = trtcy.AlgorithmRecorder()
    if os.geteuid() == 0:  # who may write anything
        os.seteuid(65534)
    recorder.save("other.json")
    recorder.save(sys.argv[1])
    """
    assert f"Permission denied: '{NAME}'" in processes.run(script, NAME)[2]
    assert path.read_text() == "old"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_stays_and_another_group_gains_nothing(path):
    path.touch()
    os.chown(path, 65534, 4321)
    path.chmod(0o660)
    files.write_atomically(path, b"new")
    status = path.stat()
    assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == (65534, 4321, 0o660)
    path.parent.chmod(0o777)
    script = "save = trtcy.AlgorithmRecorder().save; os.seteuid(65534); save(sys.argv[1])"
    assert processes.run(script, NAME) == (0, "", "")
    assert (path.stat().st_gid, stat.S_IMODE(path.stat().st_mode)) == (os.getegid(), 0o600)
