// Converts between a replay's checks and the text of the dialog's fields.

import type { Schemas } from "@/api/client";

export type Checks = Schemas["ReplaySummary"]["checks"];
/** Typed text by check name, or by `min_scores.NAME`. */
export type CheckInputs = Record<string, string>;

export const MIN_SCORE_PREFIX = "min_scores.";

const getStrings = (value: unknown): string[] => (Array.isArray(value) ? value : []);

export const getMinScores = (checks: Checks) => (checks.min_scores ?? {}) as Record<string, number>;

/** Returns the text of the field `name` before any edit. A list shows its first value. */
export function formatCheckInput(checks: Checks, name: string): string {
  if (name.startsWith(MIN_SCORE_PREFIX)) {
    const minimums = new Map(Object.entries(getMinScores(checks)));
    return String(minimums.get(name.slice(MIN_SCORE_PREFIX.length)) ?? "");
  }
  const value = checks[name];
  if (name === "json_schema") return value ? JSON.stringify(value, null, 2) : "";
  return String((Array.isArray(value) ? value[0] : value) ?? "");
}

function parseSchema(text: string) {
  try {
    return JSON.parse(text);
  } catch (cause) {
    throw new Error(`The JSON schema is not valid JSON: ${(cause as Error).message}`, { cause });
  }
}

/** Returns `checks` with `inputs` applied. An empty input removes its check. */
export function mergeCheckInputs(checks: Checks, inputs: CheckInputs): Checks {
  const merged: Record<string, unknown> = { ...checks };
  const minimums = new Map(Object.entries(getMinScores(checks)));
  for (const [name, input] of Object.entries(inputs)) {
    const text = input.trim();
    if (name.startsWith(MIN_SCORE_PREFIX)) {
      const scoreName = name.slice(MIN_SCORE_PREFIX.length);
      if (text) minimums.set(scoreName, Number(text));
      else minimums.delete(scoreName);
    } else if (name === "json_schema") {
      merged[name] = text ? parseSchema(text) : null;
    } else if (name.endsWith("_length")) {
      merged[name] = text ? Number(text) : null;
    } else {
      // Whitespace at either end of a pattern is part of it.
      const first = text && name.endsWith("matches") ? input : text;
      const values = [first, ...getStrings(checks[name]).slice(1)].filter(Boolean);
      merged[name] = values.length ? values : null;
    }
  }
  merged.min_scores = minimums.size ? Object.fromEntries(minimums) : null;
  return Object.fromEntries(Object.entries(merged).filter(([, value]) => value != null)) as Checks;
}
