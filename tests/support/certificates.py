"""Certificates for servers on loopback."""

import subprocess

from tests.support.programs import program

_REQUEST = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"


def self_signed(folder, name="cert"):
    """The files of a certificate for 127.0.0.1 and of its key."""
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    made = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([program("openssl"), *_REQUEST.split(), *made], check=True, capture_output=True)
    return cert, key
