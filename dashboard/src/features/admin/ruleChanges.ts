import type { Schemas } from "@/api/client";

export const RULE_LISTS = ["keys", "patterns", "allow"] as const;
const RULE_FLAGS = ["pii", "mask_at_ingest"] as const;

// An entry that was saved through the API may contain line breaks.
const splitLines = (text: string) => text.split(/\r\n?|\n/).filter((line) => line.trim());

/** Compares the `saved` entries with `text`, which has one entry per line. */
export function diffEntries(saved: string[], text: string, shouldTrim: boolean) {
  const lines = splitLines(text);
  const removed = saved.filter((entry) => !splitLines(entry).every((line) => lines.includes(line)));
  const kept = saved.filter((entry) => !removed.includes(entry)).flatMap(splitLines);
  const added = lines
    .filter((line) => !kept.includes(line))
    .map((line) => (shouldTrim ? line.trim() : line));
  return {
    added: added.filter((entry) => !removed.includes(entry)),
    removed: removed.filter((entry) => !added.includes(entry)),
  };
}

/** Returns what the form's `values` change in `saved`, so that a save leaves the rest alone. */
export function computeRulesChange(saved: Schemas["Rules"], values: FormData) {
  const change: Schemas["RulesChange"] = {};
  for (const name of RULE_LISTS) {
    // A space may be part of a pattern, so the server asks about it instead.
    const { added, removed } = diffEntries(
      saved[name],
      String(values.get(name)),
      name !== "patterns",
    );
    if (added.length) change.add = { ...change.add, [name]: added };
    if (removed.length) change.remove = { ...change.remove, [name]: removed };
  }
  for (const name of RULE_FLAGS)
    if (values.has(name) !== saved[name]) change[name] = values.has(name);
  return change;
}
