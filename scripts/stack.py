"""`make stack` and `make stack-down`."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from ipaddress import IPv4Address
from pathlib import Path
from tempfile import TemporaryDirectory

from scripts import sam
from scripts.emulator import Emulator
from scripts.tools import BUILD, ROOT


def get_stack_directory() -> Path:
    """Return the directory of the stack's build and emulator state, which `STACK_DIR` overrides."""
    return Path(os.environ.get("STACK_DIR") or BUILD / "stack").absolute()


def check_bridge_address(address: str) -> None:
    """Exit unless `address` is one private IPv4 address. The emulator runs any caller's code."""
    with suppress(ValueError):
        parsed = IPv4Address(address)
        if parsed.is_private and not parsed.is_unspecified and address != "127.0.0.1":
            return
    raise SystemExit(
        f"STACK_BRIDGE is {address!r}; expected Docker's bridge address, such as 172.17.0.1."
    )


def start_stack(emulator: Emulator) -> None:
    if bridge_address := os.environ.get("STACK_BRIDGE"):  # read by ministack_with_limits.py
        check_bridge_address(bridge_address)
    emulator.stop()
    sam.build(emulator.home)
    try:
        emulator.start()
        url = sam.deploy(emulator)
        key = create_owner_key(emulator)
    except BaseException:
        emulator.stop()
        raise
    print(
        f"\nturnlog is deployed on an emulator of AWS, until `make stack-down`.\n\n"
        f"Dashboard: {url}/#key={key}\n\n"
        f"export TURNLOG_URL={url}\n"
        f"export TURNLOG_KEY={key}"
    )


@contextmanager
def run_temporary_stack(
    parameters: Mapping[str, str] = {}, emulator_settings: Mapping[str, str] = {}
) -> Iterator[tuple[Emulator, str]]:
    """Deploy a stack on a free port, and yield the emulator and the API's URL."""
    BUILD.mkdir(exist_ok=True)
    with TemporaryDirectory(prefix="stack-", dir=BUILD) as home:
        sam.build(Path(home))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            emulator = Emulator(Path(home), probe.getsockname()[1])
        try:
            emulator.start(emulator_settings)
            yield emulator, sam.deploy(emulator, parameters)
        finally:
            emulator.stop()


def create_owner_key(emulator: Emulator) -> str:
    command = [ROOT / ".venv" / "bin" / "turnlog", "keys", "create", "--role", "owner"]
    output = subprocess.check_output(
        [*command, "--stack", sam.STACK_NAME], env=emulator.get_process_environment(), text=True
    )
    return output.strip()


def stop_stack(emulator: Emulator) -> None:
    print("The stack is stopped." if emulator.stop() else "No stack is running.")


if __name__ == "__main__":
    action = {"up": start_stack, "down": stop_stack}[sys.argv[1]]
    action(Emulator(get_stack_directory(), int(os.environ.get("STACK_PORT", "4566"))))
