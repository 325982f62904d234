import { useState } from "react";
import { Link } from "react-router";
import { downloadFile } from "@/api/download";
import { useApi, usePagedApi } from "@/api/queries";
import { buildAgentPath } from "@/app/links";
import { usePageQuery } from "@/app/location";
import { Menu, MenuItem } from "@/components/Buttons";
import { Empty, Notice } from "@/components/Feedback";
import { Icon } from "@/components/Icon";
import { PagedList, Table } from "@/components/Table";
import { toPeriodFilters } from "@/features/overview/periods";
import type { Scope } from "@/features/overview/stats";
import { ReplayButton } from "@/features/replay/ReplayButton";
import { ReviewQueue } from "@/features/review/ReviewQueue";
import { formatCount } from "@/lib/format";
import { useListPosition } from "@/lib/useListPosition";
import { Histogram } from "./Histogram";
import { IndexingNotice } from "./IndexingNotice";
import { listResultColumns } from "./resultColumns";
import { SortSelect } from "./SortSelect";

const EXPORT_FORMATS = [
  ["csv", "CSV", "For a spreadsheet"],
  ["parquet", "Parquet", "For pandas or DuckDB"],
  ["jsonl", "JSON Lines", "One turn per line"],
];

/** Links to the turns with the id `text`, because an id is seldom in a turn's text. */
function IdNotice({ agentId, text }: { agentId: string; text: string }) {
  const id = text.trim();
  const { data } = useApi("/agents/{agentId}/turns", {
    path: { agentId },
    query: { id, limit: 1 },
  });
  if (!data?.turns.length) return null;
  const [{ user_id: userId, conversation_id: conversationId }] = data.turns;
  const kind = id === userId ? "user" : id === conversationId ? "conversation" : "turn";
  return (
    <Notice tone="info">
      <strong>{id}</strong>
      {` is the ID of a ${kind}. `}
      <Link to={buildAgentPath(agentId, "/search", { id })}>
        {`Show ${formatCount(data.total, "turn")}`}
      </Link>
    </Notice>
  );
}

export function SearchResults({ scope }: { scope: Required<Scope> }) {
  const { agentId, filters, period } = scope;
  const [pageQuery] = usePageQuery();
  const [isReviewing, setIsReviewing] = useState(false);
  const sort = pageQuery.get("sort") || undefined;
  const order = (sort && pageQuery.get("order")) || undefined;
  const path = { agentId };
  const selection = { ...filters, ...toPeriodFilters(period) };
  const query = usePagedApi("/agents/{agentId}/turns", {
    path,
    query: { ...selection, sort, order },
  });
  const listRef = useListPosition(query);
  const lastPage = query.data?.pages.at(-1);
  const exportTurns = (format: string) =>
    downloadFile("/agents/{agentId}/turns/export", { path, query: { ...selection, format } });
  const empty = (
    <Empty title="No turn matches">
      Text matches whole words, in the order typed. Filters match exact names.{" "}
      {Number.isFinite(period.since) && (
        <Link to={buildAgentPath(agentId, "/search", { ...filters, period: "all" })}>
          Search all time
        </Link>
      )}
    </Empty>
  );
  return (
    <>
      {filters.text?.[0].trim() && <IdNotice agentId={agentId} text={filters.text[0]} />}
      <IndexingNotice pendingCount={lastPage?.pending ?? 0} />
      {lastPage?.partly_searched ? (
        <Notice tone="info">
          {formatCount(lastPage.partly_searched, "very long turn")} could only be searched in part,
          so a match late in one may be missed.
        </Notice>
      ) : null}
      {/* It stays mounted while another sort order loads, so that the select keeps the focus. */}
      {(query.isPending || Boolean(lastPage?.total)) && (
        <section className="panel matches" aria-label="Matches">
          <header>
            <h2>
              <span role="status">
                {lastPage ? formatCount(lastPage.total, "turn") : "Searching…"}
              </span>
            </h2>
            <div className="actions">
              <SortSelect agentId={agentId} />
              <button type="button" onClick={() => setIsReviewing(true)}>
                Review one by one
              </button>
              <ReplayButton agentId={agentId} filter={selection} />
              <Menu
                title={
                  <>
                    <Icon name="download" />
                    Export
                  </>
                }
              >
                <p>Every match, scrubbed</p>
                {EXPORT_FORMATS.map(([format, title, hint]) => (
                  <MenuItem
                    key={format}
                    title={title}
                    hint={hint}
                    onAction={() => exportTurns(format)}
                  />
                ))}
              </Menu>
            </div>
          </header>
          <Histogram scope={scope} />
        </section>
      )}
      <div ref={listRef}>
        <PagedList query={query} getItems={(page) => page.turns} empty={empty}>
          {(turns) => (
            <Table
              columns={listResultColumns(turns, filters, sort)}
              items={turns}
              getKey={(turn) => `${turn.id}/${turn.conversation_id}`}
            />
          )}
        </PagedList>
      </div>
      {isReviewing && (
        <ReviewQueue
          agentId={agentId}
          query={{ ...selection, sort, order }}
          onClose={(hasSaved) => {
            setIsReviewing(false);
            if (hasSaved) query.refetch();
          }}
        />
      )}
    </>
  );
}
