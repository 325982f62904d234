const BACKLOG_POLL_INTERVAL_MS = 3000;
// An active agent nearly always has a few pending turns, which must not speed up polling.
const MIN_BACKLOG_FRACTION = 0.1;

/** Returns `intervalMs`, or a shorter interval while many turns are not indexed yet. */
export function getPollInterval(intervalMs: number, pendingCount = 0, indexedCount = 0): number {
  return pendingCount > indexedCount * MIN_BACKLOG_FRACTION ? BACKLOG_POLL_INTERVAL_MS : intervalMs;
}
