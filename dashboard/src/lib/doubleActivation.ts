// Makes a double-click, or Enter pressed twice, act once. A busy flag is not enough: a quick
// response clears it between the two clicks, or renders another button under the pointer.

const MAX_INTERVAL_MS = 600;
const MAX_DISTANCE_PIXELS = 8;

interface Activation {
  x: number;
  y: number;
  isKey: boolean;
}

let previous: (Activation & { timestamp: number; hasActed: boolean }) | null = null;

/** Marks the click or key being handled as one whose repeat must be ignored. */
export function suppressRepeatActivation() {
  if (previous) previous.hasActed = true;
}

function filterActivation(event: Event, activation: Activation, isNativeRepeat: boolean) {
  const isRepeat =
    previous?.hasActed &&
    previous.isKey === activation.isKey &&
    Math.hypot(activation.x - previous.x, activation.y - previous.y) <= MAX_DISTANCE_PIXELS &&
    (isNativeRepeat || event.timeStamp - previous.timestamp < MAX_INTERVAL_MS);
  if (isRepeat) {
    event.preventDefault();
    event.stopImmediatePropagation();
  } else {
    previous = { ...activation, timestamp: event.timeStamp, hasActed: false };
  }
}

function handleClick(event: MouseEvent) {
  // A click whose `detail` is 0 comes from a key, which `handleKey` has seen.
  if (!event.detail) return;
  filterActivation(event, { x: event.clientX, y: event.clientY, isKey: false }, event.detail > 1);
}

function handleKey(event: KeyboardEvent) {
  if (event.key !== "Enter" && event.key !== " ") return reset();
  filterActivation(event, { x: 0, y: 0, isKey: true }, event.repeat);
}

function reset() {
  previous = null;
}

addEventListener("click", handleClick, true);
addEventListener("keydown", handleKey, true);
addEventListener("input", reset, true);
