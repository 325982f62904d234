import { memo, useEffect, useLayoutEffect, useRef, useState } from "react";
import { Link } from "react-router";
import { request, type Schemas } from "@/api/client";
import { downloadFile } from "@/api/download";
import { POLL_INTERVAL_MS, useApi } from "@/api/queries";
import { buildDebugPath } from "@/app/links";
import { usePageQuery, usePathIds } from "@/app/location";
import { canDebug } from "@/app/session";
import { ActionButton, Menu, MenuItem } from "@/components/Buttons";
import { Empty, QueryView } from "@/components/Feedback";
import { Icon } from "@/components/Icon";
import { Page } from "@/components/Page";
import { Payload } from "@/components/Payload";
import { Time } from "@/components/Values";
import { formatCount } from "@/lib/format";
import { ConversationHeader } from "./ConversationHeader";
import { CONVERSATION_URL, type Conversation, ConversationView } from "./ConversationView";
import { TurnJump } from "./TurnJump";
import { usePageRange } from "./usePageRange";

type Message = Schemas["TranscriptMessage"];

const EXPORT_FORMATS = [
  ["html", "Web page", "To read or print"],
  ["md", "Markdown", "For a ticket"],
  ["csv", "CSV", "For a spreadsheet"],
  ["json", "JSON", "For a program"],
];

const getMessageKey = (message: Message) => `${message.turn_index}-${message.role}`;

function TranscriptExportMenu({ conversationId }: { conversationId: string }) {
  return (
    <Menu
      title={
        <>
          <Icon name="download" />
          Export conversation
        </>
      }
    >
      <p>The messages, with secrets removed</p>
      {EXPORT_FORMATS.map(([format, title, hint]) => (
        <MenuItem
          key={format}
          title={title}
          hint={hint}
          onAction={() =>
            downloadFile(`${CONVERSATION_URL}/export`, {
              path: { conversationId },
              query: { format },
            })
          }
        />
      ))}
    </Menu>
  );
}

interface MessageItemProps {
  message: Message;
  conversation: Conversation;
  isFirstOfTurn: boolean;
  isCurrent: boolean;
  onSelect: (changes: { index: number }) => void;
}

const MessageItem = memo(function MessageItem(props: MessageItemProps) {
  const { message, conversation, isFirstOfTurn, isCurrent, onSelect } = props;
  const { role, copied, turn_index: index } = message;
  const turnLabel =
    canDebug() && !copied ? (
      <Link
        to={buildDebugPath(conversation.agent_id, conversation.id, { index })}
        onClick={() => onSelect({ index })} // so that Back returns to this turn
      >
        Debug turn {index}
      </Link>
    ) : (
      <span>Turn {index}</span>
    );
  return (
    <li className={`said ${role}${copied ? " copied" : ""}`} aria-current={isCurrent || undefined}>
      <p className="meta">
        <strong>{role === "user" ? "User" : "Agent"}</strong>
        {isFirstOfTurn && (
          <>
            <Time value={message.created_at} />
            {turnLabel}
            {copied && <span className="pill plain">Copied</span>}
          </>
        )}
      </p>
      <Payload value={message.text} isProse previewLength={4000} />
    </li>
  );
});

function Transcript({ conversation }: { conversation: Conversation }) {
  const [pageQuery, updateQuery] = usePageQuery();
  const indexText = pageQuery.get("index") ?? "";
  const turnIndex = /^\d+$/.test(indexText) ? Number(indexText) : null;
  const path = { conversationId: conversation.id };
  const { query, moveTo, loadPage } = usePageRange<Message>(
    {
      getKey: getMessageKey,
      async fetchPage(query) {
        const page = await request("get", `${CONVERSATION_URL}/transcript`, { path, query });
        const { messages: items, ...cursors } = page;
        return { items, ...cursors };
      },
    },
    { start: { start: turnIndex } },
  );
  const listRef = useRef<HTMLOListElement>(null);

  const version = `${conversation.turn_count} ${conversation.last_active_at}`;
  const loadedVersion = useRef(version);
  useEffect(() => {
    if (loadedVersion.current !== version) query.refetch();
    loadedVersion.current = version;
  });

  // Each request scrolls once, after the messages that it needs have rendered.
  const [scrollRequest, setScrollRequest] = useState<{ anchor?: Element; top?: number }>({});
  const isLoaded = Boolean(query.data);
  useLayoutEffect(() => {
    const { anchor, top = 0 } = scrollRequest;
    if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - top);
    else if (isLoaded) listRef.current?.querySelector("[aria-current]")?.scrollIntoView();
  }, [scrollRequest, isLoaded]);

  async function jumpToTurn(index: number) {
    const { target } = await moveTo({ start: index }, (message) => message.turn_index === index);
    if (!target || !listRef.current) return undefined;
    updateQuery({ index: target.turn_index });
    setScrollRequest({});
    return target.turn_index;
  }

  async function loadPrevious() {
    const anchor = listRef.current?.firstElementChild ?? undefined;
    await loadPage("previous");
    setScrollRequest({ anchor, top: anchor?.getBoundingClientRect().top });
  }

  const turnCount = conversation.turn_count + conversation.copied_turn_count;
  const messages = query.data?.items ?? [];
  const current =
    turnIndex === null
      ? undefined
      : (messages.find((message) => message.turn_index >= turnIndex) ?? messages.at(-1));
  return (
    <>
      <ConversationHeader
        conversation={conversation}
        currentTab="Transcript"
        badge={<span className="badge">{formatCount(turnCount, "turn")}</span>}
        actions={<TranscriptExportMenu conversationId={conversation.id} />}
      />
      {turnCount > 1 && <TurnJump onJump={jumpToTurn} />}
      <QueryView query={query}>
        {({ previous_cursor, next_cursor }) =>
          messages.length ? (
            <div>
              {previous_cursor && (
                <div className="earlier">
                  <ActionButton onAction={loadPrevious}>Load previous</ActionButton>
                </div>
              )}
              <ol className="thread" aria-label="Messages" ref={listRef}>
                {messages.map((message, index) => (
                  <MessageItem
                    key={getMessageKey(message)}
                    message={message}
                    conversation={conversation}
                    isFirstOfTurn={message.turn_index !== messages[index - 1]?.turn_index}
                    isCurrent={message.turn_index === current?.turn_index}
                    onSelect={updateQuery}
                  />
                ))}
              </ol>
              {next_cursor && (
                <div className="more">
                  <ActionButton onAction={() => loadPage("next")}>Load more</ActionButton>
                </div>
              )}
            </div>
          ) : (
            <Empty title="No messages">No turn of this conversation recorded message text.</Empty>
          )
        }
      </QueryView>
    </>
  );
}

export default function TranscriptPage() {
  const { resourceId: conversationId } = usePathIds();
  const query = useApi(
    CONVERSATION_URL,
    { path: { conversationId } },
    { refetchInterval: POLL_INTERVAL_MS },
  );
  return (
    <Page name="transcript" title={conversationId}>
      <ConversationView query={query}>
        {(conversation) => <Transcript key={conversation.id} conversation={conversation} />}
      </ConversationView>
    </Page>
  );
}
