"""Removes secrets from all data that is output outside the debug view."""

from turnlog.guardrails.engine.match import REDACTED
from turnlog.guardrails.rules import Rules
from turnlog.guardrails.scrubber import Removal, Scrubber, scrubber_for
from turnlog.guardrails.structure import Part

__all__ = ["REDACTED", "Part", "Removal", "Rules", "Scrubber", "scrubber_for"]
