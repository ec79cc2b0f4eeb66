"""A real OpenID provider on loopback, whose private keys the tests hold too.

with Issuer(folder, {"lea": {"roles": ["leads"]}}) as issuer:
    issuer.token("lea")                  # as the provider issues it
    issuer.forge(sub="lea", exp=0)       # signed here, with the provider's key
    issuer.restart(new_key(), *issuer.keys)   # the first key signs
"""

import json
import subprocess
import time
import uuid

import httpx
import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from tests.support.ports import free_port
from tests.support.programs import program

AUDIENCE = "https://agent.test"


def new_key(algorithm="ES256"):
    """A private JWK."""
    if algorithm == "ES256":
        key = ec.generate_private_key(ec.SECP256R1())
    else:
        key = rsa.generate_private_key(65537, 2048)
    made = jwt.get_algorithm_by_name(algorithm).to_jwk(key, as_dict=True)
    made.pop("key_ops", None)
    return made | {"kid": uuid.uuid4().hex, "alg": algorithm, "use": "sig"}


class Issuer:
    """`folder` holds the installed package, and `users` the extra claims of each subject."""

    def __init__(self, folder, users):
        self._script, self._users, self._port = folder / "issue.js", users, free_port()
        self._process = None
        self.keys = [new_key("RS256")]
        self.url = f"http://127.0.0.1:{self._port}"
        self.environment = {"HOLODECK_JWT_ISSUER": self.url, "HOLODECK_JWT_AUDIENCE": AUDIENCE}

    def __enter__(self):
        self.restart(*self.keys)
        return self

    def __exit__(self, *_):
        self.stop()

    def restart(self, *keys):
        self.stop()
        self.keys = keys
        settings = json.dumps({"port": self._port, "keys": keys, "users": self._users})
        command = [program("node"), self._script, settings]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8")
        assert "listening\n" in self._process.stdout, "The provider did not start."

    def stop(self):
        if self._process:
            with self._process:
                self._process.kill()

    def token(self, user, audience=AUDIENCE):
        form = {"grant_type": "client_credentials", "resource": audience}
        response = httpx.post(f"{self.url}/token", data=form, auth=(user, "secret"), timeout=60)
        assert response.status_code == 200, response.text
        return response.json()["access_token"]

    def forge(self, key=None, **changes):
        """A good token for `ann`, but for the changes. None removes a claim."""
        key = key or self.keys[0]
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": "ann", "exp": time.time() + 600}
        claims = {name: value for name, value in (claims | changes).items() if value is not None}
        private = jwt.PyJWK(key).key
        return jwt.PyJWS().encode(
            json.dumps(claims).encode(), private, key["alg"], {"kid": key["kid"]}
        )

    def key_fetches(self):
        """How often its keys were fetched since it last started."""
        return httpx.get(f"{self.url}/key-fetches", timeout=60).json()
