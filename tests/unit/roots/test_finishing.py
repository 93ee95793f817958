import os
import py_compile
import subprocess
import sys

from wheelfarm_slave.roots.finishing import borrow_byte_code


def test_byte_code_is_borrowed_only_for_the_same_source_and_python_takes_it(tmp_path):
    host, layer = tmp_path / "host", tmp_path / "layer"
    host.mkdir()
    layer.mkdir()
    for name in ("same", "updated", "stale"):
        (host / f"{name}.py").write_text("A = 1\n")
        py_compile.compile(host / f"{name}.py", invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    (host / "stale.py").write_text("A = 22\n")
    for name, text in {"same": "A = 1\n", "updated": "A = 2\n", "stale": "A = 22\n", "new": ""}.items():
        (layer / f"{name}.py").write_text(text)
        os.utime(layer / f"{name}.py", (1e9, 1e9))

    borrow_byte_code(host, layer, "{}.{}".format(*sys.version_info))
    (borrowed,) = (layer / "__pycache__").iterdir()
    trace = subprocess.run([sys.executable, "-Bvc", "import same"], cwd=layer, capture_output=True, text=True)
    assert f"{borrowed} matches" in trace.stderr
