// Splits an answer at the boundaries of its passages and values.

import type { Schemas } from "@/api/client";
import { createOffsetConverter } from "./textRanges";

/** A part of the answer whose source was looked up: a sentence, or a value such as an amount. */
export type Claim = Schemas["Passage"] | Schemas["Value"];

export const isValue = (claim: Claim): claim is Schemas["Value"] => "status" in claim;

export interface Segment {
  text: string;
  passage?: Schemas["Passage"];
  value?: Schemas["Value"];
  /** Markdown can split a claim into several segments, of which one takes the focus. */
  isTabStop: boolean;
}

/** Returns a function that splits `text`, the part of `answer` that begins at index `start`. */
export function createSegmenter(
  answer: string,
  sources: Pick<Schemas["Sources"], "passages" | "values">,
) {
  const toIndex = createOffsetConverter(answer);
  function indexByCharacter<T extends Claim>(claims: T[]): (T | undefined)[] {
    const owners = new Array(answer.length);
    for (const claim of claims) owners.fill(claim, toIndex(claim.start), toIndex(claim.end));
    return owners;
  }
  const answerValues = sources.values.filter((value) => !value.step_id);
  const passages = indexByCharacter(sources.passages);
  const values = indexByCharacter(answerValues);

  // Prefers a letter, because a claim can start with Markdown syntax that is not rendered.
  function findTabStop(claim: Claim): number | undefined {
    const start = toIndex(claim.start);
    const text = answer.slice(start, toIndex(claim.end));
    for (const pattern of [/\p{L}/gu, /\p{N}/gu, /\S/gu]) {
      for (const { index } of text.matchAll(pattern)) {
        if ((values[start + index] ?? passages[start + index]) === claim) return start + index;
      }
    }
  }
  const tabStops = new Set([...sources.passages, ...answerValues].map(findTabStop));

  return (text: string, start: number): Segment[] => {
    const segments: Segment[] = [];
    for (let offset = 0; offset < text.length;) {
      const segmentStart = offset;
      const [passage, value] = [passages[start + offset], values[start + offset]];
      let isTabStop = false;
      while (
        offset < text.length &&
        passages[start + offset] === passage &&
        values[start + offset] === value
      ) {
        isTabStop ||= tabStops.has(start + offset);
        offset++;
      }
      segments.push({ text: text.slice(segmentStart, offset), passage, value, isTabStop });
    }
    return segments;
  };
}
