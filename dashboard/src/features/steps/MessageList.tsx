// A model's prompt or output, as chat messages.

import { Disclosure, ShowMore } from "@/components/Disclosure";
import { JsonTree } from "@/components/JsonTree";
import { Markdown, type MarkdownTree } from "@/components/Markdown";
import { Payload, type PayloadProps } from "@/components/Payload";
import { formatLabel } from "@/lib/format";
import { containsText } from "@/lib/text";

const RECENT_MESSAGE_COUNT = 5;
const MIN_COLLAPSED_COUNT = 3;
const INITIAL_MESSAGE_COUNT = 50;

interface Message {
  role: string;
  content: unknown;
  tool_calls?: { name: string; arguments: unknown }[];
  tool_call_id?: string;
  is_error?: boolean;
  reasoning?: string;
  attachments?: string[];
}

type DisplayOptions = Pick<PayloadProps, "previewLength" | "highlight">;

export function isMessageList(value: unknown): value is Message[] {
  return (
    Array.isArray(value) &&
    value.every((item) => typeof item?.role === "string" && "content" in item)
  );
}

interface MessageListProps extends DisplayOptions {
  messages: Message[];
  getTree: (index: number) => MarkdownTree | undefined;
}

/** A whole prompt repeats the history, so all but its first and last messages are collapsed. */
export function MessageList({ messages, getTree, ...options }: MessageListProps) {
  if (!messages.length) return <p className="absent">No new messages.</p>;
  const renderMessage = (message: Message, index: number) => (
    <ChatMessage key={index} message={message} tree={getTree(index)} {...options} />
  );
  const history = messages.slice(1, -RECENT_MESSAGE_COUNT);
  if (history.length < MIN_COLLAPSED_COUNT) {
    return <div className="messages">{messages.map(renderMessage)}</div>;
  }
  const matchIndex = options.highlight
    ? history.findIndex((message) => containsText(JSON.stringify(message), options.highlight))
    : -1;
  const recentStart = history.length + 1;
  return (
    <div className="messages">
      {renderMessage(messages[0], 0)}
      <Disclosure summary={`${history.length} earlier messages`} open={matchIndex >= 0}>
        <ShowMore
          items={history}
          noun="messages"
          initialCount={Math.max(INITIAL_MESSAGE_COUNT, matchIndex + 1)}
        >
          {(message, index) => renderMessage(message, index + 1)}
        </ShowMore>
      </Disclosure>
      {messages
        .slice(recentStart)
        .map((message, index) => renderMessage(message, recentStart + index))}
    </div>
  );
}

function ChatMessage({
  message,
  tree,
  ...options
}: DisplayOptions & { message: Message; tree?: MarkdownTree }) {
  const { role, content, tool_calls: calls, reasoning, attachments } = message;
  const showsContent =
    (content != null && content !== "") || !(calls?.length || attachments?.length);
  return (
    <div className={message.is_error ? "chat erred" : "chat"} data-role={role}>
      <span className="role" title={message.tool_call_id && `Result of ${message.tool_call_id}`}>
        {message.is_error ? "Tool error" : formatLabel(role || "message")}
      </span>
      <div className="stack tight">
        {reasoning && (
          <Disclosure summary="Reasoning" open={containsText(reasoning, options.highlight)}>
            <Payload value={reasoning} isProse {...options} />
          </Disclosure>
        )}
        {showsContent &&
          (role === "tool" ? (
            <JsonTree value={content} {...options} />
          ) : (
            <Markdown value={content} tree={tree} {...options} />
          ))}
        <ShowMore items={calls ?? []} noun="calls">
          {(call, index) => (
            <div key={index}>
              <p className="muted">
                Calls <code>{call.name}</code>
              </p>
              {call.arguments != null && <JsonTree value={call.arguments} {...options} />}
            </div>
          )}
        </ShowMore>
        {attachments && (
          <div className="actions">
            {attachments.map((type, index) => (
              <span key={index} className="pill plain">{`Attachment: ${type}`}</span>
            ))}
          </div>
        )}
      </div>
    </div>
  );
}
