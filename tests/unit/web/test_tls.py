"""What is said of a certificate and its key, as they come from openssl or go wrong afterwards."""

import logging
import shutil
import subprocess

import pytest

from tests.support.certificates import make_certificates
from wheelfarm_common.model.errors import FarmError
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.web.tls import load_certificate

REISSUE = "openssl x509 -in farm.crt -key farm.key -out new && mv new farm.crt"
SELF_SIGN = "openssl req -x509 -key farm.key -subj /CN=farm.example -out farm.crt"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    make_certificates(folder := tmp_path_factory.mktemp("certificates"))
    return folder


@pytest.fixture
def load(originals, tmp_path):
    """Change the files with a shell command, and load them."""
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)

    def changed(command="true", settings='tls_certificate = "farm.crt"\ntls_key = "farm.key"\n'):
        subprocess.run(["bash", "-ec", command], cwd=tmp_path, check=True, capture_output=True)
        (tmp_path / "wheelfarm.toml").write_text(f'public_url = "https://farm.example/"\n{settings}')
        return load_certificate(load_settings({"WHEELFARM_HOME": str(tmp_path)}))

    return changed


@pytest.mark.parametrize(
    "command",
    [
        "true",
        "cat authority.crt >> farm.crt",
        "cat farm.key farm.crt > both; cp both farm.key; mv both farm.crt",
        r"sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' farm.crt farm.key",
        "openssl x509 -in farm.crt -text -out new; mv new farm.crt",
    ],
)
def test_the_usual_forms_of_a_good_pair_load(load, command):
    assert load(command).warnings == []


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("rm farm.crt", "Can't read tls_certificate.*No such file"),
        ("rm farm.key; mkdir farm.key", "Can't read tls_key.*Is a directory"),
        ("mv farm.crt x; mv farm.key farm.crt; mv x farm.key", "swapped with tls_key"),
        ("openssl x509 -in farm.crt -outform DER -out x; mv x farm.crt", "no certificate in PEM format"),
        ("truncate -s 200 farm.crt", "no certificate in PEM format"),
        ("sed -i 3d farm.crt", "damaged"),
        (": > farm.key", "no private key in PEM format"),
        ("cp authority.key farm.key", "is not the key of the first certificate"),
        ("openssl genpkey -algorithm ed25519 -out farm.key", "is not the key of the first certificate"),
        ("cat authority.crt farm.crt > x; mv x farm.crt", "own certificate comes first"),
        ("openssl pkey -in farm.key -aes256 -passout pass:word -out x; mv x farm.key", "has a passphrase"),
        (REISSUE.replace("-out", "-days -1 -out"), "has expired.*clock"),
        (
            f"openssl genpkey -algorithm ec -pkeyopt group:secp256k1 -out farm.key; {SELF_SIGN}",
            "can't connect",
        ),
        (f"{SELF_SIGN} -addext extendedKeyUsage=clientAuth", "Clients would refuse.*for a server"),
    ],
)
def test_a_bad_pair_is_refused_with_its_cause(load, command, message):
    with pytest.raises(FarmError, match=f"(?s){message}"):
        load(command)


def test_one_setting_without_the_other_is_refused(load):
    assert load(settings="") is None
    with pytest.raises(FarmError, match="tls_key is set, and tls_certificate is not"):
        load(settings='tls_key = "farm.key"')


@pytest.mark.parametrize(
    ("command", "warning"),
    [
        (REISSUE.replace("-out", "-days 3 -out"), "expires on"),
        (SELF_SIGN, "has no subjectAltName"),
        (f"{SELF_SIGN} -addext subjectAltName=DNS:other.example", "is for other.example, and not for"),
    ],
)
def test_a_pair_that_clients_may_refuse_gets_a_warning(load, command, warning):
    [given] = load(command).warnings
    assert warning in given


def test_a_bad_renewal_is_reported_once(load, tmp_path, caplog):
    certificate = load()
    shutil.copy(tmp_path / "authority.key", tmp_path / "farm.key")
    for _ in range(4):
        certificate.reload_if_changed()
    [record] = caplog.records
    assert record.levelno == logging.ERROR
    assert "The earlier certificate stays in use" in record.message
