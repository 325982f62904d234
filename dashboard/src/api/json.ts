const LONG_INTEGER = /[:,[]-?\d{16,}[,\]}]/;

const { rawJSON } = JSON as { rawJSON?: (source: string) => object };

/** Parses `text`. An integer beyond 53 bits becomes raw JSON, so that it is displayed as sent. */
export function parseJson<T>(text: string): T {
  if (!rawJSON || !LONG_INTEGER.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_key, value, { source = "" } = {}) =>
    typeof value === "number" && /^-?\d{16,}$/.test(source) ? rawJSON(source) : value,
  );
}
