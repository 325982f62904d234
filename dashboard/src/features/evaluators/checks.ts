// A rule evaluator's checks, and their conversion to and from the text of form fields.

import { ApiError } from "@/api/errors";

type CheckInput = "lines" | "number" | "json";

interface CheckKind {
  label: string;
  hint?: string;
}

const PHRASES_HINT = "One phrase per line. Case is ignored.";
const PATTERNS_HINT = "One regular expression per line.";
const TOOLS_HINT = "One tool name per line.";
const DOCUMENTS_HINT = "One document name or id per line.";

export const CHECK_KINDS: Record<string, CheckKind> = {
  contains: { label: "Answer contains", hint: PHRASES_HINT },
  not_contains: { label: "Answer does not contain", hint: PHRASES_HINT },
  matches: { label: "Answer matches", hint: PATTERNS_HINT },
  not_matches: { label: "Answer does not match", hint: PATTERNS_HINT },
  json_schema: { label: "Answer follows a JSON schema" },
  min_length: { label: "Min answer length (characters)" },
  max_length: { label: "Max answer length (characters)" },
  calls: { label: "Calls tools", hint: TOOLS_HINT },
  not_calls: { label: "Does not call tools", hint: TOOLS_HINT },
  documents: { label: "Retrieves documents", hint: DOCUMENTS_HINT },
  not_documents: { label: "Does not retrieve documents", hint: DOCUMENTS_HINT },
  follows: { label: "Follows documents", hint: DOCUMENTS_HINT },
  not_follows: { label: "Does not follow documents", hint: DOCUMENTS_HINT },
  min_documents: { label: "Min documents retrieved" },
  min_sources: { label: "Min documents followed" },
  not_findings: {
    label: "Has no finding",
    hint: "One kind per line, such as tool_error, tool_loop or unsourced_value.",
  },
  max_cost_cents: { label: "Max cost (cents)" },
  max_latency_ms: { label: "Max latency (ms)" },
};

export function getCheckInput(name: string): CheckInput {
  if (name === "json_schema") return "json";
  return /^(min|max)_/.test(name) ? "number" : "lines";
}

export function formatCheck(name: string, value: unknown): string {
  if (getCheckInput(name) === "json") return JSON.stringify(value, null, 2);
  return [value].flat().join("\n");
}

/** Throws a 422 that names the field if `text` is not valid JSON for a check that takes JSON. */
export function parseCheck(name: string, text: string): unknown {
  const input = getCheckInput(name);
  if (input === "number") return Number(text);
  if (input === "lines") return text.split("\n").filter((line) => line.trim());
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new ApiError(422, `checks.${name}: not valid JSON (${(error as Error).message}).`);
  }
}
