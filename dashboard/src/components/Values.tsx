// Small displays of one value.

import type { ReactNode } from "react";
import { formatLabel, formatRelativeTime, formatTimestamp } from "@/lib/format";
import { Icon } from "./Icon";

const TONE_BY_STATUS: Record<string, string> = {
  succeeded: "good",
  approved: "good",
  delivered: "good",
  failed: "bad",
  error: "bad",
  running: "busy",
  pending: "warn",
  paused: "warn",
  awaiting_approval: "warn",
};

export function StatusPill({ status, children }: { status: string; children?: ReactNode }) {
  return (
    <span className={`pill ${TONE_BY_STATUS[status] ?? "plain"}`}>
      {children ?? formatLabel(status)}
    </span>
  );
}

const RATINGS: Record<string, [tone: string, label: string]> = {
  up: ["good", "Thumbs up"],
  down: ["bad", "Thumbs down"],
  right: ["good", "Marked right"],
  wrong: ["bad", "Marked wrong"],
};

/** The user's feedback and the operator's verdict on a turn. */
export function RatingPills({
  turn,
}: {
  turn: { feedback?: string | null; verdict?: string | null };
}) {
  return [turn.feedback, turn.verdict].map(
    (rating) =>
      rating && (
        <span key={rating} className={`pill mark ${RATINGS[rating][0]}`}>
          {RATINGS[rating][1]}
        </span>
      ),
  );
}

/** A relative time. Its tooltip is formatted on hover, because Intl is slow to start. */
export function Time({ value }: { value: string }) {
  return (
    <time
      dateTime={value}
      onPointerEnter={(event) => event.currentTarget.setAttribute("title", formatTimestamp(value))}
    >
      {formatRelativeTime(value)}
    </time>
  );
}

/** A term and its value, inside a `<dl>`. */
export function Fact({ name, children }: { name: ReactNode; children: ReactNode }) {
  return (
    <div>
      <dt>{name}</dt>
      <dd>{children}</dd>
    </div>
  );
}

/** A link that opens in a new tab. Renders `fallback` unless `href` is http or https. */
export function ExternalLink({
  href,
  fallback = null,
  children,
}: {
  href?: string | null;
  fallback?: ReactNode;
  children: ReactNode;
}) {
  if (!href || !/^https?:\/\//i.test(href)) return fallback;
  return (
    <a href={href} target="_blank" rel="noopener noreferrer">
      {children}
      <Icon name="external" />
    </a>
  );
}
