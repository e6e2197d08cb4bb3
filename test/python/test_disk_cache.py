"""Programs on disk."""

import dataclasses
import errno
import os
import resource
import signal
import subprocess
import sys
import time

import pytest

import flashmsa
from flashmsa import _cache
from flashmsa.compiler import Counters, counters, precompile
from oracle import random_qkv

SOURCE = "func.func @same(%x: tensor<?xf32>) -> tensor<?xf32> { return %x : tensor<?xf32> }"


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("FLASHMSA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compiles(source=SOURCE):
    before = counters.compiles
    precompile(source, "cpu")
    return counters.compiles > before


def entries(root):
    return [path for path in root.rglob("*") if path.is_file()]


def start(script):
    """Runs `script` among the names of the cache's module, in a process without PyTorch."""
    prelude = f"import runpy; globals().update(runpy.run_path({_cache.__file__!r}))\n"
    return subprocess.Popen([sys.executable, "-S", "-c", prelude + script])


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def test_entry_is_reused_and_private(root):
    assert [compiles(), compiles(), compiles(SOURCE.replace("f32", "f16"))] == [True, False, True]
    assert len(entries(root)) == 2
    assert all(path.stat().st_mode & 0o077 == 0 for path in [root, *root.rglob("*")])


def test_another_process_runs_the_entry():
    precompile(flashmsa.to_mlir(*random_qkv("cpu", 5)), "cpu")
    script = (
        "import flashmsa, torch\n"
        "x = torch.ones(1, 1, 3, 64, dtype=torch.bfloat16)\n"
        "assert torch.equal(flashmsa.attention(x, x, x), x)\n"
        "print(flashmsa.compiler.counters, flashmsa.compiler.options)"
    )
    environment = os.environ | {"FLASHMSA_OPTIONS": "for-gpus-only=1"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed == f"{Counters(traces=1, disk_hits=1)} for-gpus-only=1\n"


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + b"damage" + data[105:]],
    ids=["empty", "cut_short", "overwritten"],
)
def test_damaged_entry_is_replaced(root, damage):
    compiles()
    (entry,) = entries(root)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_another_build_does_not_reuse_entries(monkeypatch):
    compiles()
    monkeypatch.setattr(flashmsa.compiler, "_fingerprint", lambda target: b"another build")
    assert compiles()


def test_chosen_ptxas_goes_before_the_wheel(tmp_path):
    script = f"import flashmsa; flashmsa.compiler.precompile({SOURCE!r}, 'sm_90a')"
    environment = os.environ | {"FLASHMSA_PTXAS": str(tmp_path / "missing")}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=False
    )
    assert "missing' is not a program" in done.stderr


def test_directory_that_cannot_be_made(root, caplog):
    root.write_text("a file")
    assert [compiles(), compiles()] == [True, True]
    (message,) = caplog.messages
    assert str(root) in message


def test_disk_that_fills_in_mid_write(root):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        compiled = compiles()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert compiled
    assert entries(root) == []
    assert [compiles(), compiles()] == [True, False]


def test_read_only_disk_is_still_read(root, monkeypatch):
    """Permissions do not stop root, so the refusals are staged."""

    def refuse(*args, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    def open_to_read(path, flags, *args, real=os.open, **options):
        return refuse() if flags & os.O_CREAT else real(path, flags, *args, **options)

    compiles()
    with monkeypatch.context() as patch:
        for name in ("mkdir", "replace", "unlink", "utime"):
            patch.setattr(os, name, refuse)
        patch.setattr(os, "open", open_to_read)
        assert [compiles(), compiles(SOURCE.replace("f32", "f16"))] == [False, True]
    assert len(entries(root)) == 1


def test_kill_in_mid_write(root):
    _cache.store("a", b"old")
    writer = start(
        "import resource, signal\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))\n"
        "store('a', bytes(1000))"
    )
    assert writer.wait() == -signal.SIGXFSZ
    assert _cache.load("a") == b"old"

    (draft,) = (path for path in entries(root) if path.name != "a")
    _cache.store("b", b"new")
    assert draft.stat().st_size == 500, "its writer may still be at work"
    age(draft, 3600)
    _cache.store("b", b"new")
    assert sorted(path.name for path in entries(root)) == ["a", "b"]


def test_many_processes_write_read_and_evict_at_once(root, monkeypatch):
    monkeypatch.setenv("FLASHMSA_CACHE_MIB", "1")
    script = (
        "hits = 0\n"
        "for n in range(40):\n"
        "    name = str(n % 20)\n"
        "    store(name, name.encode() * 50_000)\n"
        "    found = load(name)\n"
        "    assert found in (None, name.encode() * 50_000)\n"
        "    hits += found is not None\n"
        "assert hits"
    )
    assert [process.wait() for process in [start(script) for _ in range(8)]] == [0] * 8
    assert {_cache.load(x.name) == x.name.encode() * 50_000 for x in entries(root)} == {True}


def test_entries_that_were_used_longest_ago_make_room(root, monkeypatch):
    monkeypatch.setenv("FLASHMSA_CACHE_MIB", "1")
    for n, name in enumerate("abc"):
        _cache.store(name, bytes(300_000))
        age(next(root.rglob(name)), 100 - n)
    _cache.load("a")
    _cache.store("d", bytes(300_000))
    _cache.store("too large", bytes(1 << 20))
    assert sorted(path.name for path in entries(root)) == ["a", "c", "d"]


def test_size_that_is_no_number(monkeypatch):
    monkeypatch.setenv("FLASHMSA_CACHE_MIB", "2G")
    with pytest.raises(ValueError, match=r"FLASHMSA_CACHE_MIB .* not '2G'"):
        compiles()


def test_entry_under_another_name_is_not_used(root):
    _cache.store("a", b"program")
    (entry,) = entries(root)
    entry.rename(entry.with_name("b"))
    assert _cache.load("b") is None


def test_link_in_place_of_the_directory_is_not_used(root, caplog):
    compiles()
    directory = entries(root)[0].parent
    directory.symlink_to(directory.rename(root / "elsewhere"))
    assert compiles()
    assert str(directory) in caplog.text


def test_directory_of_another_user_is_not_used(root, monkeypatch):
    compiles()
    other = os.geteuid() + 1
    entries(root)[0].parent.rename(root / f"programs-{other}")
    monkeypatch.setattr(os, "geteuid", lambda: other)
    assert compiles()


def test_user_without_a_home(tmp_path, monkeypatch):
    monkeypatch.delenv("FLASHMSA_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    monkeypatch.chdir(tmp_path)
    assert compiles()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("mode", [0o777, 0o755])
def test_directory_that_others_can_reach_is_reported_once_and_not_used(root, caplog, mode):
    compiles()
    directory = entries(root)[0].parent
    directory.chmod(mode)
    assert [compiles(), compiles()] == [True, True]
    (message,) = caplog.messages
    assert str(directory) in message
    directory.chmod(0o700)
    assert not compiles()


def test_default_location(tmp_path, monkeypatch):
    monkeypatch.delenv("FLASHMSA_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    compiles()
    assert len(entries(tmp_path / "flashmsa")) == 1


def test_gpu_options_reach_the_pipeline(cuda):
    tensors = random_qkv(cuda)
    flashmsa.attention(*tensors, return_lse=True)
    with (
        flashmsa.compiler.gpu_options("no-such-option=1"),
        pytest.raises(flashmsa.CompileError, match="no-such-option"),
    ):
        flashmsa.attention(*tensors, return_lse=True)
    before = dataclasses.replace(counters)
    flashmsa.attention(*tensors, return_lse=True)
    assert counters == before
