"""The results of the doctor's checks. All of its output is scrubbed here."""

from collections import Counter
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from turnlog.cli.output.escape import escape_control_characters
from turnlog.cli.output.tables import print_json
from turnlog.errors import TurnlogError
from turnlog.guardrails import Rules, scrubber_for

Status = Literal["ok", "warning", "failed", "skipped"]

SERVER_LOG_FIX = (
    "Read the server's log for this minute. On AWS it is the log group in the stack's output"
    " LogGroupName: search it for `Unexpected` and `Answered 503`."
)


class CheckResult(Struct):
    status: Status
    detail: str
    fix: str | None = None


def build_ok(detail: str) -> CheckResult:
    return CheckResult("ok", detail)


def build_skipped(detail: str) -> CheckResult:
    return CheckResult("skipped", detail)


def build_warning(detail: str, fix: str) -> CheckResult:
    return CheckResult("warning", detail, fix)


def build_failure(detail: str, fix: str) -> CheckResult:
    return CheckResult("failed", detail, fix)


class _CheckResult(Struct):
    name: str
    status: Status
    detail: str
    fix: str | None


class DoctorReport:
    def __init__(self, *, as_json: bool) -> None:
        self._as_json, self._checks = as_json, list[_CheckResult]()
        self._secrets: list[str] = []

    def add_secret(self, secret: str) -> None:
        self._secrets.append(secret)

    def run(self, name: str, check: Callable[[], CheckResult], fix: str = SERVER_LOG_FIX) -> bool:
        """Run `check`, and return False if it failed. `fix` is shown for an unexpected error."""
        try:
            outcome = check()
        except TurnlogError as error:
            outcome = build_failure(str(error), fix)
        except LookupError, TypeError, ValueError:
            outcome = build_failure(
                "The answer was not in the form that this version of turnlog gives.",
                "Use the same version as the server, and check any proxy in front of it.",
            )
        self.add(name, outcome)
        return outcome.status != "failed"

    def add(self, name: str, outcome: CheckResult) -> None:
        fix = outcome.fix and self._sanitize(outcome.fix)
        check = _CheckResult(
            self._sanitize(name), outcome.status, self._sanitize(outcome.detail), fix
        )
        self._checks.append(check)
        if not self._as_json:
            status = "FAILED" if check.status == "failed" else check.status
            remedy = f"\n{'':8}Fix: {fix}" if fix else ""
            print(f"{status:8}{check.name}: {check.detail}{remedy}", flush=True)

    def print_summary(self) -> bool:
        """Print the totals, and return whether no check failed."""
        counts = Counter(check.status for check in self._checks)
        if self._as_json:
            print_json({"ok": not counts["failed"], "checks": self._checks})
        else:
            print("\n" + ", ".join(f"{status}: {count}" for status, count in counts.items()))
        return not counts["failed"]

    def _sanitize(self, text: str) -> str:
        # This output includes responses from other systems, and may be pasted into bug reports.
        return escape_control_characters(
            scrubber_for(Rules()).with_secrets(self._secrets).scrub(text), one_line=True
        )
