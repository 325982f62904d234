"""A mock OpenID Connect issuer that signs in one user immediately, and requires PKCE."""

import base64
import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

from tests.browser.dashboard_page import MockRequestHandler, run_mock_server

CLIENT_ID = "dashboard"


class MockIssuer:
    def __init__(self) -> None:
        self.url = ""
        self.authorization_requests: list[dict[str, str]] = []
        self.key = ec.generate_private_key(ec.SECP256R1())

    def create_token(self, lifetime_seconds: int = 600) -> str:
        claims = {
            "iss": self.url,
            "aud": CLIENT_ID,
            "sub": "maria",
            "exp": int(time.time()) + lifetime_seconds,
            "custom:tenant": "acme",
            "custom:role": "developer",
        }
        return jwt.encode(claims, jwt.Key.load(self.key, "ES256"), "ES256", {"kid": "one"})

    def exchange_code(self, form: dict[str, str]) -> dict[str, str]:
        authorization_query = self.authorization_requests[int(form["code"])]
        digest = hashlib.sha256(form["code_verifier"].encode()).digest()
        challenge = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        if (challenge, form["redirect_uri"]) != (
            authorization_query["code_challenge"],
            authorization_query["redirect_uri"],
        ):
            return {"error": "invalid_grant"}
        return {"id_token": self.create_token(), "access_token": "not for turnlog"}


@contextmanager
def run_issuer() -> Iterator[MockIssuer]:
    issuer = MockIssuer()

    class Endpoints(MockRequestHandler):
        def respond(self) -> None:
            path, _, query = self.path.partition("?")
            if path == "/authorize":
                issuer.authorization_requests.append(authorization_query := dict(parse_qsl(query)))
                result = urlencode(
                    {
                        "code": len(issuer.authorization_requests) - 1,
                        "state": authorization_query["state"],
                    }
                )
                self.send_body(
                    302, headers={"Location": f"{authorization_query['redirect_uri']}?{result}"}
                )
            elif path == "/token":
                self._json(issuer.exchange_code(dict(parse_qsl(self.read_body().decode()))))
            elif path == "/keys":
                public = ECAlgorithm.to_jwk(issuer.key.public_key(), as_dict=True)
                self._json({"keys": [{**public, "kid": "one", "use": "sig"}]})
            else:
                paths = {
                    "authorization_endpoint": "authorize",
                    "token_endpoint": "token",
                    "jwks_uri": "keys",
                }
                self._json({name: f"{issuer.url}/{path}" for name, path in paths.items()})

        def _json(self, document: object) -> None:
            self.send_body(200, json.dumps(document).encode(), {"Access-Control-Allow-Origin": "*"})

    with run_mock_server(Endpoints) as issuer.url:
        yield issuer
