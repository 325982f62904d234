"""The arrivals report: incomplete and rejected telemetry, with remediations."""
