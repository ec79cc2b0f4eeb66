"""Encrypts what one node sends another, since it passes through a table and may hold a token.

A node's name is its public key, and the private one never leaves its memory.
"""

import os
from base64 import b32decode, b32encode
from functools import lru_cache

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

_NONCE = 12


class Seal:
    """One node's key. Each pair of nodes agrees on a cipher without a word."""

    def __init__(self) -> None:
        self._key = X25519PrivateKey.generate()
        self.name = b32encode(self._key.public_key().public_bytes_raw()).decode().rstrip("=")
        self._cipher = lru_cache(1024)(self._agree)

    def close(self, recipient: str, message: bytes) -> bytes:
        nonce = os.urandom(_NONCE)
        return nonce + self._cipher(recipient).encrypt(nonce, message, recipient.encode())

    def open(self, sender: str, sealed: bytes) -> bytes:
        return self._cipher(sender).decrypt(sealed[:_NONCE], sealed[_NONCE:], self.name.encode())

    def _agree(self, node: str) -> ChaCha20Poly1305:
        secret = self._key.exchange(X25519PublicKey.from_public_bytes(b32decode(f"{node}====")))
        return ChaCha20Poly1305(HKDF(SHA256(), 32, None, b"holodeck mail").derive(secret))
