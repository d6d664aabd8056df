"""A numba cache that is damaged or cannot be written costs a compilation, and nothing else."""

import errno
import importlib.util
import sys

import pytest
from numba.core import caching, config

from samplerkit.backends.cpu import jit

SOURCE = """
from samplerkit.backends.cpu.jit import INT, kernel

@kernel((INT,))
def twice(number):
    return 2 * number
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    (tmp_path / "a_kernel.py").write_text(SOURCE)
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    jit._warn_once.cache_clear()

    def load():
        spec = importlib.util.spec_from_file_location("a_kernel", tmp_path / "a_kernel.py")
        monkeypatch.setitem(sys.modules, spec.name, importlib.util.module_from_spec(spec))
        spec.loader.exec_module(sys.modules[spec.name])
        assert sys.modules[spec.name].twice(4) == 8
        return bool(sys.modules[spec.name].twice.stats.cache_hits)

    return load


def test_a_sound_cache_is_used(load, caplog):
    assert [load(), load()] == [False, True]
    assert not caplog.text


def test_a_change_in_another_of_the_packages_files_is_noticed(load, monkeypatch, tmp_path):
    (constants := tmp_path / "text/layout.py").parent.mkdir()
    monkeypatch.setattr(jit, "_ROOT", tmp_path)
    monkeypatch.setattr(jit, "_digest_of_sources", jit._digest_of_sources.__wrapped__)
    hits = []
    for width in (1, 1, 2):
        constants.write_text(f"WIDTH = {width}")
        hits.append(load())
    assert hits == [False, True, False]


def test_a_read_only_install(load, monkeypatch, tmp_path, caplog):
    """Files stand where numba would make its folders, since permissions do not bind root."""
    for name in ("cache", "__pycache__", "home"):
        (tmp_path / name).touch()
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    assert [load(), load()] == [False, False]
    assert caplog.text.count("NUMBA_CACHE_DIR") == 1


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_file(load, tmp_path, caplog, suffix):
    load()
    (file,) = tmp_path.glob(f"cache/**/*.{suffix}")
    file.write_bytes(b"\x80\x05garbage")
    assert not load()
    assert "NUMBA_CACHE_DIR" in caplog.text


def test_a_full_disk(load, monkeypatch, caplog):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", no_space)
    assert [load(), load()] == [False, False]
    assert caplog.text.count("OSError") == 1
