// Repeats a long poll or a stream while the user is present.

import { useEffect, useEffectEvent, useState } from "react";
import { isPresent } from "@/app/presence";
import { sleep } from "@/lib/sleep";
import { hasStatus } from "./errors";
import { getNextBackoffMs } from "./transport";

export type WatchState = "live" | "paused" | "offline" | "gone";

/** Makes one request, and waits for any delay that it requires. Returns true to end the watch. */
export type Poll = (signal: AbortSignal) => Promise<unknown>;

/** Repeats `poll` until it returns true or `signal` aborts. Returns whether the watch is over. */
async function repeatPoll(poll: Poll, signal: AbortSignal, onState: (state: WatchState) => void) {
  let backoffMs = 0;
  while (!signal.aborted) {
    try {
      onState("live");
      if ((await poll(signal)) === true) return true;
      backoffMs = 0;
    } catch (error) {
      if (signal.aborted) break;
      const isGone = hasStatus(error, 401, 403, 404);
      onState(isGone ? "gone" : "offline");
      if (isGone) return true;
      backoffMs = getNextBackoffMs(backoffMs);
      await sleep(backoffMs, signal);
    }
  }
  return false;
}

/**
 * Repeats the latest `poll` while the component is mounted and `enabled`. It pauses while the tab
 * is hidden or idle, backs off after a failure, and ends on 401, 403 or 404. A change of `key`
 * aborts the current request and starts again.
 */
export function useWatch(poll: Poll, { enabled = true, key = "" } = {}): WatchState {
  const [state, setState] = useState<WatchState>("live");
  const [endedKey, setEndedKey] = useState<string | null>(null);
  const isPaused = !isPresent.useValue();
  const hasEnded = endedKey === key;
  const pollLatest = useEffectEvent(poll);
  if (endedKey !== null && !(enabled && hasEnded)) setEndedKey(null);
  useEffect(() => {
    if (!enabled || isPaused || hasEnded) return;
    const controller = new AbortController();
    repeatPoll((signal) => pollLatest(signal), controller.signal, setState).then(
      (isOver) => isOver && !controller.signal.aborted && setEndedKey(key),
    );
    return () => controller.abort();
  }, [enabled, isPaused, hasEnded, key]);
  return isPaused && !hasEnded ? "paused" : state;
}
