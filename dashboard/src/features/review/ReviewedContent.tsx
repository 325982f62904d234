// What the review queue shows of a turn or a conversation.

import { Link } from "react-router";
import type { Schemas } from "@/api/client";
import { buildDebugPath, buildTurnPath } from "@/app/links";
import { Icon } from "@/components/Icon";
import { Markdown } from "@/components/Markdown";
import { Payload } from "@/components/Payload";
import { StatusPill } from "@/components/Values";
import type { QueueItem } from "./useQueueItem";

const PREVIEW_LENGTH = 2000;

const joinDistinct = (names: (string | null)[]) => [...new Set(names)].filter(Boolean).join(", ");

function Exchange({ item: { turn, markdown } }: { item: QueueItem }) {
  const tools = joinDistinct(turn.tool_calls.map(({ tool }) => tool));
  const documents = joinDistinct(turn.retrievals.map(({ documentName }) => documentName));
  const renderText = (title: string, field: "user_message" | "assistant_response") => (
    <section>
      <h3>{title}</h3>
      <Markdown value={turn[field]} tree={markdown?.[field]} previewLength={PREVIEW_LENGTH} />
    </section>
  );
  return (
    <>
      {renderText("Message", "user_message")}
      {renderText("Answer", "assistant_response")}
      <div className="actions muted">
        {turn.status !== "succeeded" && <StatusPill status={turn.status} />}
        {tools && <span>{`Tools: ${tools}`}</span>}
        {documents && <span>{`Documents: ${documents}`}</span>}
        <Link to={buildTurnPath(turn)} target="_blank">
          Open the whole turn
          <Icon name="external" />
        </Link>
      </div>
    </>
  );
}

function Thread({
  turn,
  transcript,
}: {
  turn: QueueItem["turn"];
  transcript: Schemas["Transcript"];
}) {
  return (
    <>
      <ol className="thread" aria-label="Messages">
        {transcript.messages.map(({ role, text, turn_index }) => (
          <li key={`${turn_index}-${role}`} className={`said ${role}`}>
            <p className="meta">
              <strong>{role === "user" ? "User" : "Agent"}</strong>
            </p>
            <Payload value={text} isProse />
          </li>
        ))}
      </ol>
      <div className="actions muted">
        {turn.status !== "succeeded" && <StatusPill status={turn.status} />}
        {transcript.next_cursor && <span>Later messages are not shown.</span>}
        <Link to={buildDebugPath(turn.agent_id, turn.conversation_id)} target="_blank">
          Open the conversation with its steps
          <Icon name="external" />
        </Link>
      </div>
    </>
  );
}

export function ReviewedContent({ item }: { item: QueueItem }) {
  const { turn, transcript } = item;
  return transcript ? <Thread turn={turn} transcript={transcript} /> : <Exchange item={item} />;
}
