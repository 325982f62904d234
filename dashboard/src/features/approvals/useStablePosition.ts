import { type RefObject, useLayoutEffect, useRef, useState } from "react";

const MIN_STABLE_MS = 1000;
const SAMPLE_INTERVAL_MS = 100;
const TOLERANCE_PIXELS = 2;

interface Position {
  left: number;
  top: number;
  pageTop: number;
  pageHeight: number;
}

/** Returns null if `element` is not displayed. */
function measurePosition(element: HTMLElement | null): Position | null {
  const rect = element?.getBoundingClientRect();
  if (!rect?.width || document.hidden) return null;
  const pageHeight = document.documentElement.scrollHeight;
  return { left: rect.left, top: rect.top, pageTop: rect.top + scrollY, pageHeight };
}

/** Scrolling is not a layout shift, unless the page caused it by getting shorter. */
function hasShifted(previous: Position, current: Position): boolean {
  const differs = (name: keyof Position) =>
    Math.abs(current[name] - previous[name]) > TOLERANCE_PIXELS;
  const hasShrunk = current.pageHeight < previous.pageHeight;
  return differs("left") || (differs("top") && (differs("pageTop") || hasShrunk));
}

/**
 * A page that updates itself can move a button under a pointer that was aimed at another one.
 * `isStable` is false for `MIN_STABLE_MS` after the element of `ref` appears or shifts.
 * `checkStable` measures again, for a click between two samples.
 */
export function useStablePosition(ref: RefObject<HTMLElement | null>) {
  const [isStable, setIsStable] = useState(false);
  const checkRef = useRef<() => boolean>(() => false);
  useLayoutEffect(() => {
    let previous: Position | null = null;
    let shiftedAt = 0;
    checkRef.current = () => {
      const current = measurePosition(ref.current);
      if (!previous || !current || hasShifted(previous, current)) shiftedAt = performance.now();
      previous = current;
      const isStableNow = performance.now() - shiftedAt >= MIN_STABLE_MS;
      setIsStable(isStableNow);
      return isStableNow;
    };
    checkRef.current();
    const timer = setInterval(checkRef.current, SAMPLE_INTERVAL_MS);
    return () => clearInterval(timer);
  }, [ref]);
  return { isStable, checkStable: () => checkRef.current() };
}
