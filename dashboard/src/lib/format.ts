// Display formats. Numbers match those that the server writes in findings.

type Figure = number | null | undefined;

const MISSING = "–";

// Not Intl, whose first use loads enough locale data to delay the first screen.
const groupDigits = (digits: string) => digits.replace(/\B(?=(\d{3})+(?!\d))/g, ",");

export function formatNumber(value: Figure): string {
  return value == null ? MISSING : groupDigits(value.toFixed(0));
}

export function formatCount(count: number, noun: string): string {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatDuration(ms: Figure): string {
  if (ms == null) return MISSING;
  if (ms > 0 && ms < 1) return "<1 ms";
  if (ms < 10_000) return `${formatNumber(ms)} ms`;
  if (ms < 120_000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 7_200_000 ? `${(ms / 60_000).toFixed(1)} min` : `${(ms / 3_600_000).toFixed(1)} h`;
}

export function formatMoney(cents: Figure): string {
  if (cents == null) return MISSING;
  if (cents >= 99.995) return `$${groupDigits((cents / 100).toFixed(2))}`;
  if (cents >= 0.1 || cents === 0) return `${cents.toFixed(2)}¢`;
  return cents < 0.001 ? "<0.001¢" : `${cents.toFixed(3)}¢`;
}

export function formatScore(value: Figure): string {
  return value == null ? MISSING : value.toFixed(Math.abs(value) < 100 ? 2 : 0);
}

/** Formats a named score, which can be on any scale, without trailing zeros. */
export function formatScoreValue(value: number): string {
  const magnitude = Math.abs(value);
  if (magnitude >= 1000) return formatNumber(value);
  return String(Number(value.toPrecision(magnitude < 10 ? 3 : 4)));
}

export function formatSize(characterCount: number): string {
  if (characterCount < 10_000) return formatCount(characterCount, "character");
  if (characterCount < 1e6) return `${formatNumber(characterCount / 1e3)} KB`;
  return `${(characterCount / 1e6).toFixed(1)} MB`;
}

export function formatTimestamp(iso: string | number): string {
  return new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
}

export function formatRelativeTime(iso: string): string {
  const ageMinutes = (Date.now() - Date.parse(iso)) / 60_000;
  const minutes = Math.abs(ageMinutes);
  if (minutes < 1) return "just now";
  if (minutes > 14 * 1440)
    return new Date(iso).toLocaleDateString(undefined, { dateStyle: "medium" });
  const [unitMinutes, unit] =
    minutes < 60 ? [1, "min"] : minutes < 2880 ? [60, "h"] : [1440, "days"];
  const duration = `${formatNumber(minutes / unitMinutes)} ${unit}`;
  return ageMinutes > 0 ? `${duration} ago` : `in ${duration}`;
}

/** Turns `awaiting_approval` into "Awaiting approval". */
export function formatLabel(name: string): string {
  return name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
}
