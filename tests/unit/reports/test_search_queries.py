"""What people type into the search box."""

import pytest
from packaging.version import Version

from wheelfarm_master.reports.search import Query, parse_query


@pytest.mark.parametrize(
    ("typed", "name", "version"),
    [
        (" RPi.GPIO ", "rpi-gpio", None),
        ("flask login", "flask-login", None),
        ("\u200bnumpy,", "numpy", None),
        ("numpy!=1.2", "numpy", None),
        ("web3", "web3", None),
        ("3to2", "3to2", None),
        ("pip", "pip", None),
        ("pip tools", "pip-tools", None),
        ("numpy 1.2", "numpy", "1.2"),
        ("numpy\u00a0v1.2rc1", "numpy", "1.2rc1"),
        ("flask login 0.6", "flask-login", "0.6"),
        ("numpy==1.2", "numpy", "1.2"),
        ("numpy == 1!2.0+local", "numpy", "1!2.0+local"),
        ("numpy=1.2", "numpy", "1.2"),
        ("numpy@1.2", "numpy", "1.2"),
        ("numpy (==1.2)", "numpy", "1.2"),
        ("numpy>=1.2", "numpy", None),
        ("numpy >= 1.2, != 1.3", "numpy", None),
        ("numpy==1.*", "numpy", None),
        ("uvicorn[standard]==1.2 ; python_version > '3'", "uvicorn", "1.2"),
        ("pip install numpy", "numpy", None),
        ("$ sudo pip3 install -U 'numpy==1.2' scipy", "numpy", "1.2"),
        ("python3 -m pip install --index-url http://farm.example/simple/ numpy --user", "numpy", None),
        ("PIP_EXTRA_INDEX_URL=' ' pip install numpy==1.2 --trusted-host farm.example", "numpy", "1.2"),
        ("uv pip install numpy == 1.2", "numpy", "1.2"),
        ("Poetry add “numpy”", "numpy", None),
        ("", "", None),
        ("RPi.GPIO-0.7.1-1-cp311-cp311-linux_armv7l.whl", "rpi-gpio", "0.7.1"),
        ("python-dateutil-2.9.0.post0.tar.gz", "python-dateutil", "2.9.0.post0"),
        ("pip install ./wheels/web3-6.1-py3-none-any.whl", "web3", "6.1"),
        ("https://index.example/f/ab/torch-2.1%2Bcpu-py3-none-any.whl#sha256=ab", "torch", "2.1+cpu"),
        ("https://index.example/project/Flask-Login/", "flask-login", None),
        ("index.example/project/numpy/1.2/#files", "numpy", "1.2"),
        ("http://farm.example:8080/bookworm-armv7l/simple/numpy/", "numpy", None),
        ("https://code.example/pallets/flask/tree/main?tab=readme", "flask", None),
        ("pip install git+https://code.example/pallets/flask.git@main", "flask", None),
        ("numpy@https://index.example/numpy-1.2.zip", "numpy", "1.2"),
    ],
)
def test_a_name_is_read_from_what_people_type_or_paste(typed, name, version):
    assert parse_query(typed) == Query(name, version and Version(version))
