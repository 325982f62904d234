// The source of one claim in the answer.

import { Fragment, useLayoutEffect, useMemo, useRef } from "react";
import type { Schemas } from "@/api/client";
import { type Claim, isValue } from "./answerSegments";
import type { Outline } from "./outlineQuery";
import { SourceLink } from "./SourceLink";
import { findDomRanges, getMatchRanges } from "./textRanges";

type Source = Schemas["Source"];

const HIGHLIGHT_NAME = "source";
const MAX_OPERAND_COUNT = 4;

export function findConflict({ conflicts }: Schemas["Sources"], claim: Claim) {
  return isValue(claim) ? conflicts.find(({ start }) => start === claim.start) : undefined;
}

/** Returns the part of the open turn `detail` that displays `source`. */
function findSourceElement(detail: Element, { kind, hit }: Source) {
  if (kind === "tool") return detail.querySelector(".call-list");
  if (kind === "user") return detail.querySelector(".user-message");
  return detail.querySelectorAll(".hit-list .hit")[hit ?? -1]?.querySelector(".payload");
}

interface ClaimSourcesProps {
  turn: Outline;
  sources: Schemas["Sources"];
  claim: Claim;
  onFollow: (source: Source) => void;
}

export function ClaimSources({ turn, sources, claim, onFollow }: ClaimSourcesProps) {
  const ref = useRef<HTMLParagraphElement>(null);
  const conflict = findConflict(sources, claim);
  const formula = isValue(claim) ? claim.formula : null;
  const quoted = useMemo(
    () =>
      conflict
        ? [conflict.followed, conflict.other]
        : claim.from.slice(0, formula ? MAX_OPERAND_COUNT : 1),
    [conflict, claim, formula],
  );
  const others = conflict ? [] : claim.from.slice(quoted.length);

  useLayoutEffect(() => {
    const detail = ref.current?.closest(".detail");
    if (!detail || !CSS.highlights) return;
    const ranges = quoted.flatMap((source) => {
      const element = source.turn_id === turn.id && findSourceElement(detail, source);
      return element ? findDomRanges(element, source) : [];
    });
    const highlight = new Highlight(...ranges);
    CSS.highlights.set(HIGHLIGHT_NAME, highlight);
    return () => highlight.clear();
  }, [quoted, turn.id]);

  function describeClaim(): [className: string | undefined, predicate: string] {
    if (conflict) return ["doubt", " from the first."];
    if (formula) return [undefined, ` is computed as ${formula}.`];
    if (claim.from.length) return [undefined, " comes from:"];
    if (isValue(claim) && claim.status === "unsourced") {
      return ["doubt", " is not in the model's context. It may still be true."];
    }
    if (sources.unknown) return ["hint", ` has no known source. ${sources.unknown}`];
    return isValue(claim)
      ? ["hint", " has no known source. It may come from a turn too far back to read."]
      : ["hint", " shares too few words with anything in the model's context."];
  }
  const [className, predicate] = describeClaim();
  return (
    <>
      <p className={className} ref={ref}>
        {conflict && "The sources disagree. The answer took "}
        {isValue(claim) ? <strong dir="auto">{claim.text}</strong> : "This passage"}
        {predicate}
      </p>
      {quoted.map((source, index) => (
        <div key={index} className="source">
          <SourceLink turn={turn} source={source} onFollow={onFollow} />
          <SourceExcerpt source={source} />
        </div>
      ))}
      {others.length > 0 && (
        <p className="hint">
          Also in{" "}
          {others.map((source, index) => (
            <Fragment key={index}>
              {index > 0 && ", "}
              <SourceLink turn={turn} source={source} onFollow={onFollow} />
            </Fragment>
          ))}
        </p>
      )}
    </>
  );
}

function SourceExcerpt({ source }: { source: Source }) {
  const ranges = getMatchRanges(source);
  return (
    <blockquote dir="auto">
      <span className="muted">{source.before}</span>
      {ranges.map(([start, end], index) => (
        <Fragment key={start}>
          {source.text.slice(ranges[index - 1]?.[1] ?? 0, start)}
          <mark>{source.text.slice(start, end)}</mark>
        </Fragment>
      ))}
      {source.text.slice(ranges.at(-1)?.[1] ?? 0)}
      <span className="muted">{source.after}</span>
    </blockquote>
  );
}
