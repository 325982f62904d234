// Text and JSON of any size.

import { type ReactNode, useMemo, useState } from "react";
import { formatSize } from "@/lib/format";
import { containsText, findSplitIndex, splitText, toDisplayText } from "@/lib/text";
import { CopyButton } from "./Buttons";

const PREVIEW_LENGTH = 700;
const PREVIEW_LINE_COUNT = 12;
const MIN_HIDDEN_LENGTH = 40;
const CHUNK_LENGTH = 16_000;
const REDACTION = /\[redacted(?:: [a-z0-9 -]{1,40})?\]/.source;
const JSON_STRING = /("(?:[^"\\\n]|\\.)*"?)/;

interface HighlightedProps {
  text: string;
  highlight?: string;
}

/** `text`, with the scrubber's markers and each occurrence of `highlight` marked. */
export function Highlighted({ text, highlight }: HighlightedProps) {
  const pattern = new RegExp(
    `(${REDACTION}${highlight ? `|${RegExp.escape(highlight)}` : ""})`,
    "i",
  );
  return text
    .split(pattern)
    .map((part, index) => (index % 2 ? <mark key={index}>{part}</mark> : part));
}

function HighlightedJson({ text, highlight }: HighlightedProps) {
  return text.split(JSON_STRING).map((part, index, parts) => {
    const content = <Highlighted key={index} text={part} highlight={highlight} />;
    const isKey = index % 2 && parts[index + 1][0] === ":";
    return isKey ? (
      <span key={index} className="key">
        {content}
      </span>
    ) : (
      content
    );
  });
}

export interface PayloadProps {
  value: unknown;
  /** Sets a string in the reading font. */
  isProse?: boolean;
  /** Text beyond this length is behind a toggle, unless it contains `highlight`. */
  previewLength?: number;
  highlight?: string;
  defaultExpanded?: boolean;
  /** Replaces `highlight`. Renders `text`, the part of the value that begins at index `start`. */
  renderText?: (text: string, start: number) => ReactNode;
}

export function Payload(props: PayloadProps) {
  if (props.value == null || props.value === "") {
    return <p className="absent">{props.value === "" ? "Empty" : "Not recorded"}</p>;
  }
  return <PayloadText key={props.highlight} {...props} />;
}

function PayloadText({
  value,
  isProse,
  previewLength = PREVIEW_LENGTH,
  highlight,
  defaultExpanded,
  renderText,
}: PayloadProps) {
  const text = useMemo(() => toDisplayText(value), [value]);
  const lineCount = Math.ceil((PREVIEW_LINE_COUNT * previewLength) / PREVIEW_LENGTH);
  const preview = text
    .slice(0, findSplitIndex(text, 0, previewLength))
    .split("\n", lineCount)
    .join("\n");
  const [isExpanded, setIsExpanded] = useState(
    () =>
      Boolean(defaultExpanded) ||
      (containsText(text, highlight) && !containsText(preview, highlight)),
  );
  const isJson = typeof value !== "string";
  const isCollapsible = text.length - preview.length >= MIN_HIDDEN_LENGTH;
  const visibleText = isCollapsible && !isExpanded ? `${preview.trimEnd()} …` : text;
  const isHuge = visibleText.length > CHUNK_LENGTH;
  const content = useMemo(() => {
    const Text = isJson ? HighlightedJson : Highlighted;
    if (!isHuge) {
      return renderText?.(visibleText, 0) ?? <Text text={visibleText} highlight={highlight} />;
    }
    // The browser lays out only the chunks in view, which keeps megabytes responsive.
    let end = 0;
    return splitText(visibleText, CHUNK_LENGTH).map((chunk) => {
      const start = end;
      end += chunk.length;
      return (
        <div key={start} className="piece">
          {renderText?.(chunk, start) ?? <Highlighted text={chunk} highlight={highlight} />}
        </div>
      );
    });
  }, [visibleText, highlight, isJson, isHuge, renderText]);
  const Body = isProse && !isJson ? "div" : "pre";
  return (
    <div className={Body === "div" ? "payload prose" : "payload code"}>
      <Body
        className={isHuge ? "text huge" : "text"}
        dir={isJson ? undefined : "auto"}
        tabIndex={isHuge ? 0 : undefined}
      >
        {content}
      </Body>
      <CopyButton label="Copy" getText={() => text} />
      {isCollapsible && (
        <button
          type="button"
          className="link toggle"
          aria-expanded={isExpanded}
          onClick={() => setIsExpanded(!isExpanded)}
        >
          {isExpanded ? "Show less" : `Show all (${formatSize(text.length)})`}
        </button>
      )}
    </div>
  );
}

export function Labelled({ title, children }: { title: ReactNode; children: ReactNode }) {
  return (
    <div className="labelled">
      <h5>{title}</h5>
      {children}
    </div>
  );
}
