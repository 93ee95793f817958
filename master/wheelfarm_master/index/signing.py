"""The farm's signing key, and Sigstore bundles that cosign verifies with its public half alone."""

import base64
import hashlib
import hmac
import json
from collections.abc import Mapping

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

_BUNDLE_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
_PAYLOAD_TYPE = b"application/vnd.in-toto+json"


class Signer:
    """Its key follows from the master's, so there is no second secret to back up or share among homes."""

    def __init__(self, master_secret: str) -> None:
        seed = hmac.digest(master_secret.encode(), b"wheelfarm provenance 1", "sha256")
        # The curve's order is just below 2**256. Dropping a bit keeps the number within it.
        self._key = ec.derive_private_key((int.from_bytes(seed) >> 1) + 1, ec.SECP256R1())
        public = self._key.public_key()
        self.public_key = public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
        encoded = public.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        self.fingerprint = hashlib.sha256(encoded).digest()

    def bundle(self, statement: Mapping[str, object]) -> bytes:
        """An in-toto statement in a DSSE envelope."""
        payload = json.dumps(statement, separators=(",", ":")).encode()
        signed = b"DSSEv1 %d %b %d %b" % (len(_PAYLOAD_TYPE), _PAYLOAD_TYPE, len(payload), payload)
        signature = self._key.sign(signed, ec.ECDSA(hashes.SHA256()))
        envelope = {
            "payload": _base64(payload),
            "payloadType": _PAYLOAD_TYPE.decode(),
            "signatures": [{"sig": _base64(signature)}],
        }
        material = {"publicKey": {"hint": _base64(self.fingerprint)}}
        bundle = {"mediaType": _BUNDLE_TYPE, "verificationMaterial": material, "dsseEnvelope": envelope}
        return json.dumps(bundle).encode() + b"\n"


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
