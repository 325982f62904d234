// A step's input, output and error, and its span as it was sent.

import type { Schemas } from "@/api/client";
import { ShowMore } from "@/components/Disclosure";
import { JsonTree } from "@/components/JsonTree";
import { Markdown, type MarkdownTree } from "@/components/Markdown";
import { Labelled, Payload } from "@/components/Payload";
import { Fact } from "@/components/Values";
import { isRanking, RankedHits } from "./Hits";
import { isMessageList, MessageList } from "./MessageList";

type Step = Schemas["Step"];

const PREVIEW_LENGTH = 2500;
// A model's prompt must not push its output out of view.
const PROMPT_PREVIEW_LENGTH = 900;

interface StepPayloadProps {
  step: Step;
  field: "input" | "output" | "error";
  title: string;
  /** Parsed Markdown, by `field` or by `field.MESSAGE_INDEX`. */
  markdown?: Record<string, MarkdownTree>;
  highlight?: string;
}

export function StepPayload({ step, field, title, markdown = {}, highlight }: StepPayloadProps) {
  const value = step[field];
  if (value == null) return null;
  const isPrompt = step.kind === "model" && field === "input";
  const options = { previewLength: isPrompt ? PROMPT_PREVIEW_LENGTH : PREVIEW_LENGTH, highlight };
  function renderValue() {
    if (step.kind === "model" && isMessageList(value)) {
      const getTree = (index: number) => markdown[`${field}.${index}`];
      return <MessageList messages={value} getTree={getTree} {...options} />;
    }
    if (step.kind === "retrieval" && isRanking(value)) {
      return <RankedHits ranking={value} highlight={highlight} />;
    }
    if (markdown[field]) return <Markdown value={value} tree={markdown[field]} {...options} />;
    return <JsonTree value={value} {...options} />;
  }
  return (
    <div className={field === "error" ? "erred" : undefined} data-field={field}>
      <Labelled title={title}>{renderValue()}</Labelled>
    </div>
  );
}

export function RawSpan({ step: { id, name, attributes, events, otel } }: { step: Step }) {
  return (
    <div className="stack">
      <dl className="facts">
        <Fact name="Span">{name}</Fact>
        <Fact name="Span ID">
          <code>{id}</code>
        </Fact>
        {otel.scope && <Fact name="Instrumentation scope">{otel.scope}</Fact>}
      </dl>
      <Attributes attributes={attributes} />
      <ShowMore items={events} noun="events">
        {(event, index) => (
          <Labelled key={index} title={event.name}>
            <Attributes attributes={event.attributes} />
          </Labelled>
        )}
      </ShowMore>
      {Object.keys(otel.resource).length > 0 && (
        <Labelled title="Resource">
          <Attributes attributes={otel.resource} />
        </Labelled>
      )}
    </div>
  );
}

function Attributes({ attributes }: { attributes: Record<string, unknown> }) {
  return (
    <dl className="pairs">
      <ShowMore items={Object.entries(attributes)} noun="attributes" initialCount={100}>
        {([name, value]) => (
          <Fact key={name} name={name}>
            <Payload value={value ?? "null"} previewLength={300} />
          </Fact>
        )}
      </ShowMore>
    </dl>
  );
}
