"""Revoking the last owner key, which only the CLI can replace."""

import subprocess

from tests.support.process import TURNLOG
from tests.support.product import AppHarness


def test_only_last_owner_key_is_revoked_with_warning(local: AppHarness) -> None:
    local.create_client("owner")
    warned = []
    for key in local.owner.get("/keys")["keys"]:
        command = [
            TURNLOG,
            "keys",
            "revoke",
            "--tenant",
            "acme",
            "--data",
            local.data_directory,
            key["id"],
        ]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        warned.append("last owner key" in result.stderr)

    assert warned == [False, True]
