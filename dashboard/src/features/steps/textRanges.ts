// Locates the server's character ranges in strings and in the page.

import type { Schemas } from "@/api/client";

const CONTEXT_LENGTH = 12;

type Excerpt = Pick<Schemas["Source"], "text" | "before" | "words">;

/** Returns a function from the API's code point offsets in `text` to UTF-16 indexes. */
export function createOffsetConverter(text: string): (offset: number) => number {
  if (!/[\u{10000}-\u{10ffff}]/u.test(text)) return (offset) => offset;
  const indexes = [0];
  for (const character of text) indexes.push((indexes.at(-1) ?? 0) + character.length);
  return (offset) => indexes[offset] ?? text.length;
}

/** Returns the UTF-16 ranges of the matched words in the text of `excerpt`. */
export function getMatchRanges({ text, words }: Excerpt): [start: number, end: number][] {
  const toIndex = createOffsetConverter(text);
  return words.map(([start, end]) => [toIndex(start), toIndex(end)]);
}

/** Returns the longest matched text in `excerpt` that JSON and Markdown both show verbatim. */
export function getLongestMatch(excerpt: Excerpt): string {
  return getMatchRanges(excerpt)
    .flatMap((range) => excerpt.text.slice(...range).split(/[\n\t"\\*`]/))
    .reduce((longest, text) => (text.length > longest.length ? text : longest), "")
    .trim();
}

function listTextNodes(root: Element): Text[] {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const nodes: Text[] = [];
  while (walker.nextNode()) nodes.push(walker.currentNode as Text);
  return nodes.filter((node) => !node.parentElement?.closest("button"));
}

/** Returns the DOM ranges of the matched words of `excerpt`, whose text `root` displays. */
export function findDomRanges(root: Element, excerpt: Excerpt): Range[] {
  const nodes = listTextNodes(root);
  const content = nodes.map((node) => node.data).join("");
  const context = excerpt.before.slice(-CONTEXT_LENGTH);
  const contextIndex = content.indexOf(context + excerpt.text);
  const excerptIndex =
    contextIndex < 0 ? content.indexOf(excerpt.text) : contextIndex + context.length;
  function findBoundary(index: number): [Text, number] {
    let offset = index;
    for (const node of nodes) {
      if (offset <= node.length) return [node, offset];
      offset -= node.length;
    }
    return [nodes[0], 0];
  }
  return getMatchRanges(excerpt).flatMap(([start, end]) => {
    // The page reformats JSON, so there each match is searched for separately.
    const match = excerpt.text.slice(start, end);
    const index = excerptIndex < 0 ? content.indexOf(match) : excerptIndex + start;
    if (index < 0) return [];
    const range = new Range();
    range.setStart(...findBoundary(index));
    range.setEnd(...findBoundary(index + match.length));
    return [range];
  });
}

/** Scrolls to the first mark of `highlight` in `root`. Returns whether there is one. */
export function scrollToMark(root: Element | null | undefined, highlight: string): boolean {
  const mark = [...(root?.querySelectorAll("mark") ?? [])].find(
    ({ textContent }) => textContent.toLowerCase() === highlight.toLowerCase(),
  );
  mark?.scrollIntoView({ block: "nearest" });
  return Boolean(mark);
}
