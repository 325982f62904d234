"""Summarises a replay in lines such as "38 of 40 are no longer based on returns-2023.pdf"."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import Literal

from msgspec import Struct

from turnlog.traces.pricing.money import format_money
from turnlog.traces.replay.checks import CHECK_KINDS, UNDECIDED_MESSAGE, Result, format_finding_kind
from turnlog.traces.replay.outcomes import Outcome, has_lost_sources
from turnlog.traces.replay.proposals import propose_source_checks

Tone = Literal["good", "bad", "plain"]

_MAX_CHECK_LINES, _MAX_LINES_PER_CHANGE = 8, 2
_SOURCE_CHECKS = ("min_sources", "min_documents")


class Line(Struct):
    text: str
    tone: Tone


class EvaluatedCase(Struct):
    before: Outcome
    after: Outcome
    checks: list[Result]


def summarise_replay(cases: Sequence[EvaluatedCase], failed_count: int) -> list[Line]:
    """Summarise the successful `cases`. Failed runs are only counted: they would pass vacuously."""
    description = "ended in an error or did not run, and count in no other line"
    total = len(cases) + failed_count
    lines = [Line(f"{failed_count:,} of {total:,} {description}", "bad")] if failed_count else []
    by_check: defaultdict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in (result for case in cases for result in case.checks):
        by_check[result.check, result.value if type(result.value) is str else ""].append(result)
    # A source check that passed before and after reports no change.
    notable = (
        (check, results)
        for check, results in by_check.items()
        if check[0] not in _SOURCE_CHECKS or not all(r.passed and r.passed_before for r in results)
    )
    most_common = sorted(notable, key=lambda item: -len(item[1]))[:_MAX_CHECK_LINES]
    reported_names = {value for (_, value), _ in most_common}
    return [
        *lines,
        *_report_lost_sources(cases),
        *(line for check, results in most_common for line in _summarise_check(*check, results)),
        *_summarise_runs(cases),
        *(
            line
            for names in _NAME_READERS
            for line in _summarise_name_changes(cases, reported_names, *names)
        ),
        *_summarise_metrics(cases),
    ]


def _report_lost_sources(cases: Sequence[EvaluatedCase]) -> Iterator[Line]:
    """Yield the count of answers that lost their sources, and the check that would fail them."""
    if not (lost := [case for case in cases if has_lost_sources(case.before, case.after)]):
        return
    text = f"{len(lost):,} of {len(cases):,} answers lost their sources"
    missing_checks = {
        f'"{name}": 1'
        for case in lost
        if not any(result.check in _SOURCE_CHECKS for result in case.checks)
        for name in propose_source_checks(case.before)
    }
    if missing_checks:
        text += f". To fail such a case, add the check {' or '.join(sorted(missing_checks))}"
    yield Line(text, "bad")


def _summarise_check(name: str, value: str, results: list[Result]) -> Iterator[Line]:
    """Yield the summary lines of check `name` with `value`.

    One line covers the `results` whose original turn failed, and another covers the remaining
    `results` if they are notable.
    """
    kind = CHECK_KINDS[name]
    previously_failed = [result for result in results if result.passed_before is False]
    others = [result for result in results if result.passed_before is not False]
    if previously_failed:
        yield _summarise_results(previously_failed, "", kind.describe(value, is_fix=True))
    if others and not (previously_failed and all(result.passed for result in others)):
        yield _summarise_results(
            others, "others " if previously_failed else "", kind.describe(value, is_fix=False)
        )


def _summarise_results(results: list[Result], qualifier: str, description: str) -> Line:
    total, passed = len(results), sum(result.passed for result in results)
    # Invert a line such as "0 of 40 no longer call it", which is hard to read.
    opposite = re.sub("^(are )?no longer ", r"\1still ", description)
    opposite = re.sub("^do not |^(are )not ", r"\1", opposite)
    is_known = not any(result.detail.startswith(UNDECIDED_MESSAGE) for result in results)
    if passed * 2 < total and is_known and opposite != description:
        return Line(f"{total - passed:,} of {total:,} {qualifier}{opposite}", "bad")
    return Line(
        f"{passed:,} of {total:,} {qualifier}{description}", "good" if passed == total else "bad"
    )


def _summarise_runs(cases: Sequence[EvaluatedCase]) -> Iterator[Line]:
    if fixed := sum(case.before.status == "failed" for case in cases):
        yield Line(f"{fixed:,} that had failed now succeed", "good")
    if unchecked := sum(not case.checks for case in cases):
        description = "have no check, and so prove nothing"
        yield Line(f"{unchecked:,} of {len(cases):,} {description}", "plain")
    if refused := sum(any(tool.refused for tool in case.after.tools or ()) for case in cases):
        description = "had a tool call refused, and so did not run as they would for a user"
        yield Line(f"{refused:,} of {len(cases):,} {description}", "plain")


NameReader = Callable[[Outcome], set[str] | None]


def _get_followed_documents(outcome: Outcome) -> set[str] | None:
    documents = outcome.documents
    if documents is None or any(document.followed is None for document in documents):
        return None
    return {document.name for document in documents if document.followed}


def _get_called_tools(outcome: Outcome) -> set[str] | None:
    return None if outcome.tools is None else {tool.name for tool in outcome.tools}


def _get_finding_kinds(outcome: Outcome) -> set[str] | None:
    return None if outcome.findings is None else {finding.kind for finding in outcome.findings}


# Each reader has a function that describes a name after the adverb "now" or "no longer".
_NAME_READERS: tuple[tuple[NameReader, Callable[[str, str], str]], ...] = (
    (_get_followed_documents, lambda adverb, name: f"are {adverb} based on {name}"),
    (_get_called_tools, lambda adverb, name: f"{adverb} call {name}"),
    (
        _get_finding_kinds,
        lambda adverb, kind: f"{adverb} have the finding {format_finding_kind(kind)}",
    ),
)


def _summarise_name_changes(
    cases: Sequence[EvaluatedCase],
    reported_names: set[str],
    read: NameReader,
    describe: Callable[[str, str], str],
) -> Iterator[Line]:
    """Yield the largest changes in the names that `read` returns, except `reported_names`."""
    before_counts, lost, gained, compared = Counter[str](), Counter[str](), Counter[str](), 0
    for case in cases:
        before, after = read(case.before), read(case.after)
        if before is not None and after is not None:
            before_counts.update(before)
            lost.update(sorted(before - after - reported_names))
            gained.update(sorted(after - before - reported_names))
            compared += 1
    for name, count in lost.most_common(_MAX_LINES_PER_CHANGE):
        yield Line(f"{count:,} of {before_counts[name]:,} {describe('no longer', name)}", "plain")
    for name, count in gained.most_common(_MAX_LINES_PER_CHANGE):
        total = compared - before_counts[name]
        yield Line(f"{count:,} of {total:,} {describe('now', name)}", "plain")


def _summarise_metrics(cases: Sequence[EvaluatedCase]) -> Iterator[Line]:
    def list_pairs(field: str) -> list[tuple[float, float]]:
        value_pairs = ((getattr(case.before, field), getattr(case.after, field)) for case in cases)
        return [pair for pair in value_pairs if None not in pair]

    if recorded := sum(any(t.from_recording for t in case.after.tools or ()) for case in cases):
        description = (
            "had a tool call answered from the original, which takes no time and costs nothing"
        )
        yield Line(f"{recorded:,} of {len(cases):,} {description}", "plain")
    if latencies := list_pairs("latency_ms"):
        before, after = (median(side) for side in zip(*latencies, strict=True))
        yield _describe_change("Median latency", f"{before:,.0f} ms", f"{after:,.0f} ms")
    if costs := list_pairs("cost_cents"):
        before, after = (sum(side) for side in zip(*costs, strict=True))
        part = "" if len(costs) == len(cases) else f", of the {len(costs):,} with a known cost,"
        yield _describe_change(f"Total cost{part}", format_money(before), format_money(after))


def _describe_change(subject: str, before: str, after: str) -> Line:
    change = f"is unchanged at {after}" if before == after else f"went from {before} to {after}"
    return Line(f"{subject} {change}", "plain")
