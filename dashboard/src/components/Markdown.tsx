// Markdown, from the tree that the server parsed, with a switch to the raw text.

import { type CSSProperties, createElement, Fragment, type ReactNode, useState } from "react";
import { containsText } from "@/lib/text";
import { CopyButton } from "./Buttons";
import { TraceImage } from "./Media";
import { Highlighted, Payload, type PayloadProps } from "./Payload";
import { ExternalLink } from "./Values";

const PLAIN_TAGS = new Set(
  "p br hr em strong s code pre blockquote ul ol li table thead tbody tr th td".split(" "),
);
const CHARACTERS_PER_LINE = 60;

type ElementNode = [tag: string, attributes: Record<string, string>, ...children: MarkdownNode[]];
type MarkdownNode = string | unknown[];
export type MarkdownTree = MarkdownNode[];

function renderNodes(nodes: MarkdownTree, renderText: (text: string) => ReactNode): ReactNode[] {
  return nodes.map((node, index) => (
    <Fragment key={index}>
      {typeof node === "string" ? renderText(node) : renderElement(node as ElementNode, renderText)}
    </Fragment>
  ));
}

function renderElement(
  [tag, { src, alt, href, start }, ...nodes]: ElementNode,
  renderText: (text: string) => ReactNode,
) {
  if (tag === "img") return <TraceImage src={src} alt={alt} />;
  const children = nodes.length ? renderNodes(nodes, renderText) : undefined;
  if (tag === "a") {
    const fallback = (
      <>
        {children}
        <span className="muted"> ({href.slice(0, 200)})</span>
      </>
    );
    return (
      <ExternalLink href={href} fallback={fallback}>
        <span title={href}>{children}</span>
      </ExternalLink>
    );
  }
  // The headings of a message are not part of the page's outline.
  if (/^h[1-6]$/.test(tag)) {
    return createElement("p", { className: "headline", "data-level": tag[1] }, children);
  }
  return createElement(PLAIN_TAGS.has(tag) ? tag : "span", { start }, children);
}

interface MarkdownProps extends Omit<PayloadProps, "isProse"> {
  /** The server's parse of `value`. Without one, `value` has no markup. */
  tree?: MarkdownTree | null;
}

export function Markdown({ tree, ...props }: MarkdownProps) {
  const [isRaw, setIsRaw] = useState(false);
  const rawText = <Payload {...props} isProse />;
  if (!tree || typeof props.value !== "string") return rawText;
  return (
    <div className="switched">
      <button
        type="button"
        className="quiet raw"
        aria-pressed={isRaw}
        title="Show the text as it was sent"
        onClick={() => setIsRaw(!isRaw)}
      >
        Raw
      </button>
      {isRaw ? rawText : <RenderedMarkdown {...props} text={props.value} tree={tree} />}
    </div>
  );
}

function RenderedMarkdown({
  text,
  tree,
  highlight,
  renderText,
  previewLength = 700,
}: MarkdownProps & { text: string; tree: MarkdownTree }) {
  const [isExpanded, setIsExpanded] = useState(false);
  const isCollapsible = text.length > previewLength * 1.2 && !containsText(text, highlight);
  let offset = 0;
  /** Markdown drops its own syntax, so each text node is located again in `text`. */
  function renderTextNode(nodeText: string) {
    const start = renderText && nodeText.trim() ? text.indexOf(nodeText, offset) : -1;
    if (start < 0) return <Highlighted text={nodeText} highlight={highlight} />;
    offset = start + nodeText.length;
    return renderText?.(nodeText, start);
  }
  return (
    <div className="payload prose">
      <div
        className={isCollapsible && !isExpanded ? "markdown clipped" : "markdown"}
        dir="auto"
        style={{ "--lines": Math.round(previewLength / CHARACTERS_PER_LINE) } as CSSProperties}
      >
        {renderNodes(tree, renderTextNode)}
      </div>
      <CopyButton label="Copy" getText={() => text} />
      {isCollapsible && (
        <button
          type="button"
          className="link toggle"
          aria-expanded={isExpanded}
          onClick={() => setIsExpanded(!isExpanded)}
        >
          {isExpanded ? "Show less" : "Show all"}
        </button>
      )}
    </div>
  );
}
