import { Fragment } from "react";
import type { Segment, TextDiff } from "./diffTexts";

/** One side of a word diff: `<del>` marks the changes before, and `<ins>` those after. */
export function DiffText({ segments, side }: { segments: Segment[]; side: keyof TextDiff }) {
  const Mark = side === "before" ? "del" : "ins";
  return (
    <p className="text" dir="auto">
      {segments.map(({ text, isChanged }, index) => (
        <Fragment key={index}>{isChanged ? <Mark>{text}</Mark> : text}</Fragment>
      ))}
    </p>
  );
}
