// Pairs the chunks or tool calls of two turns.

import type { Schemas } from "@/api/client";
import { getChunkKey, getDocumentKey } from "@/lib/turns";

export interface ItemKeys {
  /** Identifies the chunk or the call. */
  subject: unknown;
  /** Its content or its result. */
  outcome: unknown;
}

export interface Match<T> {
  item: T;
  /** The other turn's item that has the same subject. */
  counterpart?: T;
  /** Whether `counterpart` also has the same outcome. */
  isEqual: boolean;
}

/** Returns JSON with sorted keys, so that the order of an object's fields is irrelevant. */
export function toCanonicalJson(value: unknown, indent = 0): string {
  const sortKeys = (_key: string, part: unknown) =>
    part && Object.getPrototypeOf(part) === Object.prototype
      ? Object.fromEntries(Object.entries(part).sort(([a], [b]) => (a < b ? -1 : 1)))
      : part;
  return JSON.stringify(value ?? null, sortKeys, indent);
}

export const hasRun = ({ status }: Schemas["ToolCall"]) => status === "ok" || status === "error";

export function getChunkKeys(hit: Schemas["Retrieval"]): ItemKeys {
  return { subject: [getDocumentKey(hit), getChunkKey(hit)], outcome: hit.contentPreview };
}

export function getCallKeys(call: Schemas["ToolCall"]): ItemKeys {
  const outcome = hasRun(call) ? [call.status, call.output, call.error] : [call.status];
  return { subject: [call.tool, call.input ?? {}], outcome };
}

/** Pairs equal items first, and then those with the same subject. `isSame` includes the order. */
export function matchItems<T>(beforeItems: T[], afterItems: T[], getKeys: (item: T) => ItemKeys) {
  const [before, after] = [beforeItems, afterItems].map((items) =>
    items.map((item): Match<T> & { subjectKey: string; fullKey: string } => {
      const keys = getKeys(item);
      const subjectKey = toCanonicalJson(keys.subject);
      return { item, isEqual: false, subjectKey, fullKey: toCanonicalJson(keys) };
    }),
  );
  for (const key of ["fullKey", "subjectKey"] as const) {
    const unpaired = Map.groupBy(
      after.filter((entry) => !entry.counterpart),
      (entry) => entry[key],
    );
    for (const entry of before) {
      const other = entry.counterpart ? undefined : unpaired.get(entry[key])?.shift();
      if (!other) continue;
      Object.assign(entry, { counterpart: other.item, isEqual: key === "fullKey" });
      Object.assign(other, { counterpart: entry.item, isEqual: key === "fullKey" });
    }
  }
  const isSame =
    before.length === after.length &&
    before.every((entry, index) => entry.fullKey === after[index].fullKey);
  return { before, after, isSame };
}
