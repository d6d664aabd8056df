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
    monkeypatch.setattr(jit, "_cache_errors", [])

    def load():
        spec = importlib.util.spec_from_file_location("a_kernel", tmp_path / "a_kernel.py")
        monkeypatch.setitem(sys.modules, spec.name, importlib.util.module_from_spec(spec))
        spec.loader.exec_module(sys.modules[spec.name])
        assert sys.modules[spec.name].twice(4) == 8
        return bool(sys.modules[spec.name].twice.stats.cache_hits)

    return load


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("content", [b"", b"\x80\x05garbage"])
def test_a_damaged_file_is_compiled_again_once(load, tmp_path, suffix, content):
    load()
    (file,) = tmp_path.glob(f"cache/**/*.{suffix}")
    file.write_bytes(content)
    assert [load(), load()] == [False, True]


def test_a_full_disk(load, monkeypatch, caplog):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", no_space)
    assert [load(), load()] == [False, False]
    assert caplog.text.count("No space left") == 1
