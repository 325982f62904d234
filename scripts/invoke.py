"""`make invoke FUNCTION=name [EVENT=file]`: run a built function without Docker.

Prints the response to stdout and the function's log to stderr. Exits with 1 if the function fails.
"""

import json
import os
import sys
from pathlib import Path

from scripts.emulator import Emulator
from scripts.runtime import EXAMPLE_KEY, FUNCTIONS, get_logical_id, run_function
from scripts.stack import create_owner_key, get_stack_directory
from scripts.tools import ROOT


def resolve_function(name: str) -> str:
    """Return the directory under functions/ for `name`, which may also be a logical ID."""
    for function in FUNCTIONS:
        if name in (function, get_logical_id(function)):
            return function
    raise SystemExit(f"FUNCTION is {name!r}; expected one of: {', '.join(sorted(FUNCTIONS))}.")


def read_event(path: Path) -> str:
    try:
        return json.dumps(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise SystemExit(f"EVENT={path} is not a readable JSON file: {error}") from None


def main() -> None:
    function = resolve_function(os.environ.get("FUNCTION", ""))
    event_path = Path(os.environ.get("EVENT") or ROOT / "events" / f"{function}.json")
    event = read_event(event_path.expanduser())
    emulator = Emulator.find_running(get_stack_directory())
    if emulator is None:
        raise SystemExit("No stack is running. Run `make stack` first.")
    if function == "authorizer" and EXAMPLE_KEY in event:
        event = event.replace(EXAMPLE_KEY, create_owner_key(emulator))
    run = run_function(emulator, function, event, log_output=sys.stderr.fileno())
    print(json.dumps(run.response, indent=2))
    if run.outcome != "response":
        raise SystemExit(1)


if __name__ == "__main__":
    main()
