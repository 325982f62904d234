const MAX_SINGLE_LINE_LENGTH = 64;

/** Returns a string unchanged, and any other `value` as JSON: indented unless it is short. */
export function toDisplayText(value: unknown): string {
  if (typeof value === "string") return value;
  const json = JSON.stringify(value, null, 2);
  // A line break in JSON text is never inside a string.
  const singleLine = json.length < 2 * MAX_SINGLE_LINE_LENGTH && json.replace(/\n */g, " ");
  return singleLine && singleLine.length <= MAX_SINGLE_LINE_LENGTH ? singleLine : json;
}

/** Returns an index up to `limit`: after a nearby line break, and never inside a surrogate pair. */
export function findSplitIndex(text: string, start: number, limit: number): number {
  if (limit >= text.length) return text.length;
  const lineEnd = start + text.slice(start, limit).lastIndexOf("\n");
  if (lineEnd > (start + limit) / 2) return lineEnd + 1;
  return (text.codePointAt(limit - 1) ?? 0) > 0xffff ? limit - 1 : limit;
}

export function splitText(text: string, maxLength: number): string[] {
  const chunks = [];
  for (let start = 0; start < text.length;) {
    const end = findSplitIndex(text, start, start + maxLength);
    chunks.push(text.slice(start, end));
    start = end;
  }
  return chunks;
}

export function containsText(text: string, searchText: string | undefined): boolean {
  return Boolean(searchText && text.toLowerCase().includes(searchText.toLowerCase()));
}
