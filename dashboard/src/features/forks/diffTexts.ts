import { diffWords } from "diff";

const MAX_TEXT_LENGTH = 20_000;
/** The diff's time is quadratic in the number of changed tokens. */
const MAX_EDIT_LENGTH = 600;

export interface Segment {
  text: string;
  isChanged: boolean;
}

export interface TextDiff {
  before: Segment[];
  after: Segment[];
}

/** Returns the word diff, or null if a text is empty or the two are too long or too different. */
export function diffTexts(before?: string | null, after?: string | null): TextDiff | null {
  if (!before || !after || Math.max(before.length, after.length) > MAX_TEXT_LENGTH) return null;
  const changes = diffWords(before, after, { maxEditLength: MAX_EDIT_LENGTH });
  if (!changes) return null;
  const buildSegments = (excluded: "added" | "removed") =>
    changes
      .filter((change) => !change[excluded])
      .map(({ value, added, removed }) => ({ text: value, isChanged: added || removed }));
  return { before: buildSegments("added"), after: buildSegments("removed") };
}

/** Shortens each unchanged segment to about `contextLength` characters on each side of a change. */
export function elideUnchanged(segments: Segment[], contextLength: number): Segment[] {
  if (segments.length < 2) return segments;
  return segments.map(({ text, isChanged }, index) => {
    const headEnd = index === 0 ? 0 : text.indexOf(" ", contextLength);
    const isLast = index === segments.length - 1;
    const tailStart = isLast ? text.length : text.lastIndexOf(" ", text.length - contextLength);
    if (isChanged || headEnd < 0 || tailStart - headEnd < contextLength) return { text, isChanged };
    return {
      text: `${text.slice(0, headEnd)}${index ? " " : ""}…${text.slice(tailStart)}`,
      isChanged,
    };
  });
}
