import type { MouseEvent, ReactNode } from "react";
import { Link } from "react-router";
import type { Schemas } from "@/api/client";
import { buildTurnPath } from "@/app/links";
import type { Outline } from "./outlineQuery";

type Source = Schemas["Source"];

const SOURCE_LABELS: Record<Source["kind"], string> = {
  retrieval: "A retrieval hit",
  tool: "A tool's result",
  user: "The user's message",
  instructions: "The instructions",
};

interface InPageLinkProps {
  to: string;
  onFollow: () => void;
  className?: string;
  children: ReactNode;
}

/** A link whose plain click calls `onFollow`. With a modifier key, the browser opens `to`. */
export function InPageLink({ onFollow, ...props }: InPageLinkProps) {
  function handleClick(event: MouseEvent) {
    if (event.metaKey || event.ctrlKey || event.shiftKey) return;
    event.preventDefault();
    if (event.detail < 2) onFollow();
  }
  return <Link onClick={handleClick} {...props} />;
}

interface SourceLinkProps {
  turn: Outline;
  source: Source;
  onFollow: (source: Source) => void;
}

export function SourceLink({ turn, source, onFollow }: SourceLinkProps) {
  const { kind, name } = source;
  return (
    <InPageLink
      to={buildTurnPath({ ...turn, id: source.turn_id }, source.step_id)}
      onFollow={() => onFollow(source)}
    >
      {name && kind === "tool" ? `The result of ${name}` : (name ?? SOURCE_LABELS[kind])}
      {source.turn_id !== turn.id && `, turn ${source.turn_index}`}
    </InPageLink>
  );
}
