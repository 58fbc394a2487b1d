"""Compiling and caching, each in a fresh process."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import skdropml
from skdropml._common.compile.cache import _FilePerVariant

CODE = "import skdropml; print(skdropml.sparse_encode([[1.0, 1.0]], [[1.0, 0.0]], alpha=0.25))"
KERNEL = "from skdropml._coding.kernels.rows import advance"


def start(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    )


def output(process):
    text = process.communicate(timeout=200)[0]
    assert process.returncode == 0
    return text.strip()


def test_importing_compiles_nothing_and_loads_no_optional_library():
    code = """
import sys
from numba.core import event
with event.install_recorder("numba:compile") as recorder:
    import skdropml
print(len(recorder.buffer), {"dask", "torch", "cupy", "matplotlib"} & set(sys.modules))
"""
    assert output(start(code)) == "0 set()"


def test_several_processes_compile_at_once_and_a_later_one_does_not(tmp_path):
    processes = [start(CODE, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(3)]
    assert [output(process) for process in processes] == 3 * ["[[0.75]]"]
    report = f"; {KERNEL}; print(len(advance.stats.cache_misses))"
    assert output(start(CODE + report, NUMBA_CACHE_DIR=str(tmp_path))).split() == ["[[0.75]]", "0"]


def test_it_works_where_no_folder_is_writable():
    # Numba probes each folder with a temporary file. Permissions would not stop root.
    read_only = """
import tempfile
def refuse(*arguments, **keywords):
    raise PermissionError
tempfile.TemporaryFile = refuse
"""
    report = f"; {KERNEL}; print(advance.stats.cache_path)"
    assert output(start(read_only + CODE + report)).split() == ["[[0.75]]", "None"]


def test_it_works_on_a_full_disk_and_with_the_jit_disabled(tmp_path):
    full = """
import os
def refuse(*arguments):
    raise OSError(28, "No space left on device")
os.replace = refuse
"""
    process = start(full + CODE, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DISABLE_JIT="1")
    assert output(process) == "[[0.75]]"
    assert not list(tmp_path.rglob("*.nbc"))


def test_it_works_from_a_zip_file(tmp_path):
    package, archive = Path(skdropml.__file__).parent, tmp_path / "package.zip"
    with zipfile.ZipFile(archive, "w") as zipped:
        for path in package.rglob("*.py"):
            zipped.write(path, path.relative_to(package.parent))
    code = f"import sys; sys.path.insert(0, {str(archive)!r}); {CODE}; print(skdropml.__file__)"
    result, origin = output(start(code, XDG_CACHE_HOME=str(tmp_path))).splitlines()
    assert result == "[[0.75]]"
    assert origin.startswith(str(archive))


def test_variants_that_are_saved_at_once_do_not_share_a_file(tmp_path):
    first, second = (_FilePerVariant(tmp_path, "kernel", None) for _ in range(2))
    first.save("float32", 32)
    second.save("float64", 64)
    assert (second.load("float32"), first.load("float64")) == (32, 64)
    assert len(list(tmp_path.iterdir())) == 2  # There is no index that could go stale.
