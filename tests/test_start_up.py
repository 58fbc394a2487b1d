"""Compiling and caching, each in a fresh process."""

import os
import subprocess
import sys

CODE = "import skdropml; print(skdropml.sparse_encode([[1.0, 1.0]], [[1.0, 0.0]], alpha=0.25))"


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
    report = (
        "; from skdropml.coding.kernels.rows import advance; print(len(advance.stats.cache_misses))"
    )
    assert output(start(CODE + report, NUMBA_CACHE_DIR=str(tmp_path))).split() == ["[[0.75]]", "0"]


def test_it_works_where_no_folder_is_writable():
    # Numba probes each folder with a temporary file. Permissions would not stop root.
    read_only = """
import tempfile
def refuse(*arguments, **keywords):
    raise PermissionError
tempfile.TemporaryFile = refuse
"""
    report = "; from skdropml.coding.kernels.rows import advance; print(advance.stats.cache_path)"
    assert output(start(read_only + CODE + report)).split() == ["[[0.75]]", "None"]
