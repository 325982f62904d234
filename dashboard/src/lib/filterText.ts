/** Returns `filter` as a query string, escaped only where it would be ambiguous. */
export function formatFilter(filter: Record<string, unknown> = {}): string {
  const escapePart = (part: unknown) => String(part).replace(/[%&=+]/g, encodeURIComponent);
  return Object.entries(filter)
    .flatMap(([name, values]) =>
      [values].flat().map((value) => `${escapePart(name)}=${escapePart(value)}`),
    )
    .join("&");
}
