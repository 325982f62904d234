import type { RefObject } from "react";
import { useHotkeys } from "react-hotkeys-hook";

/** Handlers by `KeyboardEvent.key`. */
type Handlers = Record<string, (() => void) | undefined>;

interface RunShortcuts {
  inTurn: Handlers;
  inRun: Handlers;
  inList: Handlers;
}

/** Binds each group of `shortcuts` within its scope. `runRef` is the run's element. */
export function useRunShortcuts(runRef: RefObject<HTMLElement | null>, shortcuts: RunShortcuts) {
  function handleKey(event: KeyboardEvent) {
    const target = event.target as Element;
    if (event.ctrlKey || event.metaKey || event.altKey || target.closest("audio, dialog")) return;
    // After a click on plain text, the focus is on an ancestor of the turn.
    const run = runRef.current;
    const origin = target.contains(run) ? (getSelection()?.anchorNode ?? null) : target;
    const handler =
      (run?.querySelector(".steps")?.contains(target) && shortcuts.inList[event.key]) ||
      (run?.contains(origin) && shortcuts.inRun[event.key]) ||
      (run?.closest(".turn")?.contains(origin) && shortcuts.inTurn[event.key]);
    if (!handler) return;
    event.preventDefault();
    event.stopImmediatePropagation();
    handler();
  }
  // Captured before the page's shortcuts, some of which mean something else among steps.
  useHotkeys("*", handleKey, { ignoreModifiers: true, eventListenerOptions: { capture: true } });
}
