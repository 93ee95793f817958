"""HTTPS from the web process: loading its certificate, saying what is wrong with one, and renewing it."""

import contextlib
import logging
import math
import re
import ssl
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import urlsplit

from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_master.config.settings import Settings

_log = logging.getLogger(__name__)
_MAX_FILE_BYTES = 2**20
_EXPIRY_WARNING_DAYS = 14
_RETRY_SECONDS = 60
_PEM_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")
_PEM_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----")
# OpenSSL's X509_V_ERR_CERT_NOT_YET_VALID and X509_V_ERR_CERT_HAS_EXPIRED.
_OUT_OF_DATE = (9, 10)


def _read(setting: str, path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MAX_FILE_BYTES)
    except OSError as error:
        remedy = "Check the path, and that the user who runs the web process may read the file."
        raise UsageError(f"Can't read {setting}, {path}: {error.strerror}", remedy) from None


def _in_words(error: OSError) -> str:
    return str(getattr(error, "reason", None) or "a file is damaged").lower().replace("_", " ")


class Certificate:
    """The files that the settings name. Making one checks them, and `context` serves them."""

    def __init__(self, certificate: Path, key: Path, public_host: str | None = None) -> None:
        self._certificate, self._key, self._public_host = certificate, key, public_host
        self._versions = self._loaded_versions = self._file_versions()
        self._retry_at = math.inf
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._load(self.context)
        self.warnings = list(self._warnings(self.context))

    def reload_if_changed(self) -> None:
        """Call it now and then. It waits for one quiet interval, since the two files change in turn."""
        earlier, self._versions = self._versions, self._file_versions()
        is_due = self._versions != self._loaded_versions or time.monotonic() >= self._retry_at
        if self._versions != earlier or not is_due:
            return
        self._loaded_versions, self._retry_at = self._versions, math.inf
        try:
            # A failed load would spoil the context in use, so a spare one goes first.
            renewed = Certificate(self._certificate, self._key, self._public_host)
            self._load(self.context)
        except FarmError as error:
            _log.error("The earlier certificate stays in use. %s", error)
            # One that was made on a machine whose clock is ahead becomes valid with no change to its file.
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            return
        _log.info("Loaded the new certificate from %s", self._certificate)
        for warning in renewed.warnings:
            _log.warning("%s", warning)

    def _file_versions(self) -> list[tuple[int, int]]:
        with contextlib.suppress(OSError):
            return [
                (each.st_ino, each.st_ctime_ns) for each in map(Path.stat, (self._certificate, self._key))
            ]
        return []

    def _first_certificate(self) -> str:
        content = _read("tls_certificate", self._certificate)
        if found := _PEM_CERTIFICATE.search(content):
            return found[0].decode()
        cause = f"tls_certificate, {self._certificate}, holds"
        if _PEM_KEY.search(content):
            raise UsageError(f"{cause} a key and no certificate", "Is it swapped with tls_key?")
        remedy = (
            "Give a text file with a BEGIN CERTIFICATE line. `openssl x509 -in FILE` converts DER to that."
        )
        raise UsageError(f"{cause} no certificate in PEM format", remedy)

    def _refuse_passphrase(self) -> NoReturn:
        remedy = (
            "Write a copy without one: `openssl pkey -in FILE -out COPY`. Let only the farm's user read it."
        )
        raise UsageError(f"tls_key, {self._key}, has a passphrase, which a service can't ask for", remedy)

    def _load(self, context: ssl.SSLContext) -> None:
        self._first_certificate()
        if not _PEM_KEY.search(_read("tls_key", self._key)):
            remedy = "Give a text file with a BEGIN PRIVATE KEY line."
            raise UsageError(f"tls_key, {self._key}, holds no private key in PEM format", remedy)
        try:
            context.load_cert_chain(self._certificate, self._key, self._refuse_passphrase)
        except OSError as error:
            reason = getattr(error, "reason", None)
            if reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
                raise UsageError(
                    f"tls_key, {self._key}, is not the key of the first certificate in {self._certificate}",
                    "Give the key that it was made with. In a chain, the farm's own certificate comes first.",
                ) from None
            cause = _in_words(error)
            raise UsageError(
                f"Can't use {self._certificate} and {self._key}: {cause}",
                "Copy them again, or make new ones.",
            ) from None

    def _visit(self, context: ssl.SSLContext, host: str | None) -> dict[str, Any]:
        """The certificate as a client that trusts it sees it, after a handshake in memory."""
        trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trusting.load_verify_locations(cadata=self._first_certificate())
        trusting.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        trusting.check_hostname = host is not None
        requests, replies = ssl.MemoryBIO(), ssl.MemoryBIO()
        client = trusting.wrap_bio(replies, requests, server_hostname=host)
        server = context.wrap_bio(requests, replies, server_side=True)
        for side in (client, server) * 3:
            with contextlib.suppress(ssl.SSLWantReadError):
                side.do_handshake()
        return client.getpeercert() or {}

    def _warnings(self, context: ssl.SSLContext) -> Iterator[str]:
        try:
            seen = self._visit(context, None)
        except ssl.SSLCertVerificationError as error:
            cause = f"Clients would refuse {self._certificate}: {error.verify_message}"
            if error.verify_code in _OUT_OF_DATE:
                # Not a UsageError: systemd must try again, since a clock or a renewal can mend this.
                raise FarmError(cause, "Renew the certificate, or check this machine's clock.") from None
            raise UsageError(cause, "Make a certificate for a server.") from None
        except ssl.SSLError as error:
            cause = f"Clients can't connect with {self._certificate}: {_in_words(error)}"
            raise UsageError(cause, "Make a certificate with an RSA or P-256 key.") from None
        if ssl.cert_time_to_seconds(seen["notAfter"]) - time.time() < _EXPIRY_WARNING_DAYS * 86400:
            yield f"{self._certificate} expires on {seen['notAfter']}. Renew it before then."
        names = ", ".join(name for _, name in seen.get("subjectAltName", ()))
        if not names:
            yield f"{self._certificate} has no subjectAltName, so installers will refuse it. Make another."
        elif self._public_host:
            try:
                self._visit(context, self._public_host)
            except (ssl.SSLCertVerificationError, ValueError):
                yield f"{self._certificate} is for {names}, and not for public_url's {self._public_host}."


def load_certificate(settings: Settings) -> Certificate | None:
    """None when the farm serves plain HTTP."""
    if settings.tls_certificate and settings.tls_key:
        return Certificate(
            settings.tls_certificate, settings.tls_key, urlsplit(settings.public_url or "").hostname
        )
    if settings.tls_certificate or settings.tls_key:
        given, lacking = (
            ("tls_key", "tls_certificate") if settings.tls_key else ("tls_certificate", "tls_key")
        )
        raise UsageError(f"{given} is set, and {lacking} is not", "Set both. They may name the same file.")
    return None
