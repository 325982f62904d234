// Content that is rendered only on request.

import { type ReactNode, useState } from "react";
import { formatNumber } from "@/lib/format";

interface DisclosureProps {
  summary: ReactNode;
  /** Opens the disclosure initially, and whenever it becomes true. */
  open?: boolean;
  children: ReactNode;
}

/** A `<details>` that mounts `children` when it first opens. */
export function Disclosure({ summary, open = false, children }: DisclosureProps) {
  const [hasOpened, setHasOpened] = useState(open);
  return (
    <details className="folded" open={open} onToggle={() => setHasOpened(true)}>
      <summary>{summary}</summary>
      <div>{(hasOpened || open) && children}</div>
    </details>
  );
}

interface ShowMoreProps<T> {
  items: readonly T[];
  /** The plural name of the items. */
  noun: string;
  initialCount?: number;
  /** Returns a keyed element. */
  children: (item: T, index: number) => ReactNode;
}

/** Renders the first `initialCount` of `items`, and a button that reveals more. */
export function ShowMore<T>({ items, noun, initialCount = 20, children }: ShowMoreProps<T>) {
  const [extraCount, setExtraCount] = useState(0);
  const count = initialCount + extraCount;
  return (
    <>
      {items.slice(0, count).map(children)}
      {count < items.length && (
        <button
          type="button"
          className="link rest"
          onClick={() => setExtraCount(extraCount + initialCount * 5)}
        >
          {`Show more ${noun} (${formatNumber(items.length - count)} left)`}
        </button>
      )}
    </>
  );
}
