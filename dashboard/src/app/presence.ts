import { createStore } from "@/lib/store";

const IDLE_TIMEOUT_MS = 10 * 60_000;

/** False while the tab is hidden or idle. Polling pauses then, because AWS bills each request. */
export const isPresent = createStore(true);

let idleTimer: number | undefined;

function recordActivity() {
  clearTimeout(idleTimer);
  idleTimer = setTimeout(() => isPresent.set(false), IDLE_TIMEOUT_MS);
  isPresent.set(!document.hidden);
}

for (const name of ["pointermove", "pointerdown", "keydown", "wheel", "visibilitychange"]) {
  document.addEventListener(name, recordActivity, { passive: true });
}
recordActivity();
