"""How `--stack` selects an account and a region. A loopback server mocks CloudFormation."""

import hashlib
import json
import re
from collections.abc import Callable
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.process import run_turnlog
from tests.support.receiver import MockReceiver, MockReply

NO_STACK = b"""<ErrorResponse><Error><Code>ValidationError</Code>
<Message>Stack with id mine does not exist</Message></Error></ErrorResponse>"""
SESSION = "arn:aws:iam::123456789012:user/maria"
PROFILES = f"""
[profile work]
region = eu-north-1
aws_access_key_id = WORK
aws_secret_access_key = test

[profile browser]
region = eu-west-2
login_session = {SESSION}
"""


@pytest.fixture
def keys(
    receiver: MockReceiver, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> Callable[..., str]:
    """Return a function that runs `keys list --stack` and returns its stderr."""
    (tmp_path / "config").write_text(PROFILES)
    receiver.set_replies(MockReply(400, NO_STACK))
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    for name, value in {
        "AWS_ENDPOINT_URL": receiver.url,
        "AWS_CONFIG_FILE": tmp_path / "config",
        "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "none",
        "AWS_LOGIN_CACHE_DIRECTORY": tmp_path,
        "BOTO_CONFIG": tmp_path / "none",
    }.items():
        monkeypatch.setenv(name, str(value))

    def run(*options: str, **environment: str) -> str:
        result = run_turnlog("keys", "list", "--stack", "mine", *options, **environment)
        assert result.returncode
        assert result.stderr.count("\n") == 1
        return result.stderr

    return run


def get_signing_identity(receiver: MockReceiver) -> tuple[str, ...]:
    result = re.search(
        r"Credential=(\w+)/\d+/([\w-]+)/", receiver.calls[-1].headers["authorization"]
    )
    assert result
    return result.groups()


@pytest.mark.parametrize(
    ("options", "environment", "expected"),
    [
        ([], {"AWS_REGION": "eu-west-1"}, ("test", "eu-west-1")),
        ([], {"AWS_REGION": "eu-west-1", "AWS_DEFAULT_REGION": "us-east-1"}, ("test", "eu-west-1")),
        (["--region", "sa-east-1"], {"AWS_REGION": "eu-west-1"}, ("test", "sa-east-1")),
        (["--profile", "work"], {}, ("WORK", "eu-north-1")),
    ],
)
def test_profile_and_region_precedence_matches_aws_cli(
    keys: Callable[..., str],
    receiver: MockReceiver,
    options: list[str],
    environment: dict[str, str],
    expected: tuple[str, str],
) -> None:
    assert f"no stack mine in {expected[1]}" in keys(*options, **environment)
    assert get_signing_identity(receiver) == expected


def test_profile_from_aws_login_works(
    keys: Callable[..., str], receiver: MockReceiver, tmp_path: Path
) -> None:
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    access = {
        "accessKeyId": "LOGIN",
        "secretAccessKey": "test",
        "sessionToken": "test",
        "accountId": "123456789012",
        "expiresAt": "2999-01-01T00:00:00Z",
    }
    token = {"accessToken": access, "refreshToken": "-", "clientId": "-", "dpopKey": key.decode()}
    (tmp_path / f"{hashlib.sha256(SESSION.encode()).hexdigest()}.json").write_text(
        json.dumps(token)
    )
    keys("--profile", "browser")
    assert get_signing_identity(receiver) == ("LOGIN", "eu-west-2")


def test_missing_configuration_is_named_in_error(
    keys: Callable[..., str], monkeypatch: pytest.MonkeyPatch
) -> None:
    assert "--region" in keys()
    assert "profile (absent) could not be found" in keys("--profile", "absent")
    assert "aws login" in keys("--profile", "browser")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "No AWS credentials" in keys("--region", "eu-west-1")


def test_region_without_stack_creates_no_local_key(tmp_path: Path) -> None:
    result = run_turnlog("keys", "create", "--role", "owner", "--region", "x", "--data", tmp_path)
    assert (result.stdout, "need --stack" in result.stderr) == ("", True)
