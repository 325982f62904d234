import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { request, type Schemas } from "@/api/client";
import { buildQuery } from "@/api/queries";
import { isPresent } from "@/app/presence";
import { Empty, QueryView } from "@/components/Feedback";
import { Page, PageHeader } from "@/components/Page";
import { useApprovalOutcomes } from "./approvalQuery";
import { ApprovalCard, PausedTurnCard } from "./InboxCards";

const INBOX_POLL_INTERVAL_MS = 3000;
/** A request that hangs must fail, or the last response would pass for current. */
const REQUEST_TIMEOUT_MS = 10_000;
const PENDING_QUERY = { status: "pending", limit: 200 };

type Approval = Schemas["Approval"];

function useInbox() {
  return useQuery({
    ...buildQuery("/approvals", { query: PENDING_QUERY }),
    queryFn: async ({ signal }) => {
      const timeout = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
      const options = { query: PENDING_QUERY, signal: AbortSignal.any([signal, timeout]) };
      return request("get", "/approvals", options).catch((error) => {
        throw timeout.aborted ? new Error("The request timed out.") : error;
      });
    },
    refetchInterval: INBOX_POLL_INTERVAL_MS,
    gcTime: 0,
  });
}

/** Keeps each decided approval at its index and appends new ones, so that no card shifts. */
function useCards(pending: Approval[]) {
  const [approvals, setApprovals] = useState<Approval[]>([]);
  const [clearedIds, setClearedIds] = useState(new Set<string>());
  const knownIds = new Set(approvals.map(({ id }) => id));
  const added = pending.filter(({ id }) => !knownIds.has(id) && !clearedIds.has(id));
  if (added.length) setApprovals([...approvals, ...added.toReversed()]);
  const pendingIds = new Set(pending.map(({ id }) => id));
  const outcomes = useApprovalOutcomes([...knownIds], (id) => !pendingIds.has(id));
  function clearDecided() {
    setClearedIds(new Set(approvals.filter((_, index) => outcomes[index]).map(({ id }) => id)));
    setApprovals(approvals.filter((_, index) => !outcomes[index]));
  }
  const cards = approvals.map((approval, index) => ({ approval, outcome: outcomes[index] }));
  return { cards, clearDecided };
}

export default function InboxPage() {
  const query = useInbox();
  const { data } = query;
  const { cards, clearDecided } = useCards(data?.approvals ?? []);
  const isPolling = isPresent.useValue();
  const isCurrent = query.isSuccess && isPolling;
  const pendingCount = cards.filter(({ outcome }) => !outcome).length;
  const pausedTurns = data?.paused_turns ?? [];

  function renderEmptyState() {
    if (!isCurrent) {
      return (
        <Empty title={isPolling ? "The inbox cannot be refreshed" : "Paused while idle"}>
          Calls may be waiting for approval.
        </Empty>
      );
    }
    return (
      <Empty title="Nothing is waiting">
        When an agent asks before a tool call, the call appears here and its run pauses until you
        decide.
      </Empty>
    );
  }

  const countLabel = `${pendingCount}${data?.next_cursor ? "+" : ""} waiting`;
  return (
    <Page name="inbox" title="Inbox">
      <PageHeader
        title="Inbox"
        badge={
          data && (
            <span className="badge">
              {isCurrent ? `${countLabel}${pausedTurns.length ? " here" : ""}` : "Not live"}
            </span>
          )
        }
        actions={
          <button type="button" disabled={pendingCount === cards.length} onClick={clearDecided}>
            Clear decided
          </button>
        }
      />
      <QueryView query={query}>
        {() => (
          <div className="stack">
            {cards.map((card) => (
              <ApprovalCard key={card.approval.id} {...card} />
            ))}
            {!pendingCount && !pausedTurns.length && renderEmptyState()}
            {pausedTurns.length > 0 && (
              <section className="stack" aria-label="Decided elsewhere">
                <h2>Decided elsewhere</h2>
                {pausedTurns.map((turn) => (
                  <PausedTurnCard key={`${turn.conversation_id} ${turn.turn_id}`} turn={turn} />
                ))}
              </section>
            )}
          </div>
        )}
      </QueryView>
    </Page>
  );
}
