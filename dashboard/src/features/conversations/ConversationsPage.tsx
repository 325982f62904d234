import { useEffect, useRef } from "react";
import { Link } from "react-router";
import { POLL_INTERVAL_MS, usePagedApi } from "@/api/queries";
import { buildDebugPath, buildTranscriptPath } from "@/app/links";
import { usePageQuery, usePathIds } from "@/app/location";
import { canDebug } from "@/app/session";
import { Cost } from "@/components/Cost";
import { Empty } from "@/components/Feedback";
import { Icon } from "@/components/Icon";
import { AgentHeader, Page } from "@/components/Page";
import { type Column, PagedList, Table } from "@/components/Table";
import { StatusPill, Time } from "@/components/Values";
import { formatNumber } from "@/lib/format";
import { useListPosition } from "@/lib/useListPosition";
import type { Conversation } from "./ConversationView";

const DEBOUNCE_MS = 200;
const SEARCH_LABEL = "Find by conversation or user id";

function renderSummary(conversation: Conversation) {
  const { id, failed_turn_count: failedCount, pending_approval_count: pendingCount } = conversation;
  const path = (canDebug() ? buildDebugPath : buildTranscriptPath)(conversation.agent_id, id);
  return (
    <>
      <div className="line">
        <Link className="cover" to={path}>
          {id}
        </Link>
        {conversation.forked_from && (
          <span className="pill plain">
            <Icon name="fork" />
            Fork
          </span>
        )}
        {Boolean(failedCount) && (
          <StatusPill status="failed">{formatNumber(failedCount)} failed</StatusPill>
        )}
        {Boolean(pendingCount) && (
          <StatusPill status="pending">{formatNumber(pendingCount)} awaiting approval</StatusPill>
        )}
      </div>
      <p className="preview">{conversation.preview ?? "No message recorded"}</p>
    </>
  );
}

const USAGE_COLUMNS: Column<Conversation>[] = [
  {
    heading: "Tokens",
    className: "figure optional",
    render: (row) => formatNumber(row.tokens_used),
  },
  { heading: "Cost", className: "figure", render: (row) => <Cost item={row} /> },
];

function getColumns(): Column<Conversation>[] {
  return [
    { heading: "Conversation", className: "main", render: renderSummary },
    { heading: "User", className: "clipped optional", render: (row) => row.user_id ?? "–" },
    { heading: "Turns", className: "figure", render: (row) => formatNumber(row.turn_count) },
    ...(canDebug() ? USAGE_COLUMNS : []),
    {
      heading: "Last active",
      className: "figure optional",
      render: (row) => <Time value={row.last_active_at} />,
    },
  ];
}

function SearchBox({ value, onChange }: { value: string; onChange: (value: string) => void }) {
  const ref = useRef<HTMLInputElement>(null);
  const debounceTimer = useRef<number>(undefined);
  // A navigation can change `value` while the page stays mounted.
  useEffect(() => {
    if (ref.current && ref.current !== document.activeElement) ref.current.value = value;
  }, [value]);
  useEffect(() => () => clearTimeout(debounceTimer.current), []);
  return (
    <div className="finder">
      <Icon name="search" />
      <input
        ref={ref}
        type="search"
        autoComplete="off"
        spellCheck={false}
        placeholder={SEARCH_LABEL}
        aria-label={SEARCH_LABEL}
        onChange={({ currentTarget: input }) => {
          clearTimeout(debounceTimer.current);
          debounceTimer.current = setTimeout(() => onChange(input.value.trim()), DEBOUNCE_MS);
        }}
      />
    </div>
  );
}

export default function ConversationsPage() {
  const { agentId } = usePathIds();
  const [pageQuery, updateQuery] = usePageQuery();
  const searchText = pageQuery.get("q") ?? "";
  const query = usePagedApi(
    "/agents/{agentId}/conversations",
    { path: { agentId }, query: { q: searchText || null, limit: 100 } },
    { refetchInterval: POLL_INTERVAL_MS },
  );
  const listRef = useListPosition(query);
  const empty = searchText ? (
    <Empty title="No match">No conversation or user has “{searchText}” in its id.</Empty>
  ) : (
    <Empty title="No conversations">This agent has none, or they have all expired.</Empty>
  );
  return (
    <Page name="conversations" title={agentId}>
      <AgentHeader agentId={agentId} currentTab="Conversations" />
      <SearchBox value={searchText} onChange={(q) => updateQuery({ q })} />
      <div ref={listRef}>
        <PagedList query={query} getItems={(page) => page.conversations} empty={empty}>
          {(items) => <Table columns={getColumns()} items={items} getKey={({ id }) => id} />}
        </PagedList>
      </div>
    </Page>
  );
}
