"""Scrubs the score names and labels that an index query returns."""

from collections.abc import Mapping

from turnlog.guardrails import Scrubber


def scrub_score_names[T](by_name: Mapping[str, T], scrubber: Scrubber) -> dict[str, T]:
    """Return `by_name` with scrubbed keys. Keys that become equal get a numeric suffix."""
    scrubbed: dict[str, T] = {}
    for name, value in by_name.items():
        key = scrubbed_name = scrubber.scrub(name)
        suffix = 1
        while key in scrubbed:
            key = f"{scrubbed_name} {(suffix := suffix + 1)}"
        scrubbed[key] = value
    return scrubbed


def scrub_score_values(
    score_values: Mapping[str, float | str], scrubber: Scrubber
) -> dict[str, float | str]:
    return {
        name: scrubber.scrub(value) if isinstance(value, str) else value
        for name, value in scrub_score_names(score_values, scrubber).items()
    }
