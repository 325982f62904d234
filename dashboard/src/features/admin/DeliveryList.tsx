import { Link } from "react-router";
import { request, type Schemas } from "@/api/client";
import { buildQuery, POLL_INTERVAL_MS, queryClient, useApi, usePagedApi } from "@/api/queries";
import { buildDebugPath } from "@/app/links";
import { usePageQuery } from "@/app/location";
import { ActionButton } from "@/components/Buttons";
import { Empty } from "@/components/Feedback";
import { Field, Options } from "@/components/Form";
import { type Column, PagedList, Table } from "@/components/Table";
import { StatusPill, Time } from "@/components/Values";
import { formatCount } from "@/lib/format";

type Delivery = Schemas["Delivery"];

const STATUS_OPTIONS = [
  ["", "Any"],
  ["failed", "Failed"],
  ["pending", "Pending"],
  ["delivered", "Delivered"],
] as const;
const RETRY_POLL_INTERVAL_MS = 500;

/**
 * Returns the latest state of `listed`. A pending delivery is polled by itself and its row updated
 * in place, because a refetched list could move another Retry button under the pointer.
 */
function useLatestDelivery(listed: Delivery): Delivery {
  const { data } = useApi(
    "/deliveries/{id}",
    { path: { id: listed.id } },
    {
      initialData: { delivery: listed },
      staleTime: Number.POSITIVE_INFINITY,
      gcTime: 0,
      enabled: (query) => query.state.data?.delivery.status === "pending",
      refetchInterval: (query) =>
        query.state.data?.delivery.error || listed.status === "pending"
          ? POLL_INTERVAL_MS
          : RETRY_POLL_INTERVAL_MS,
    },
  );
  return data?.delivery ?? listed;
}

function DeliverySummary({ listed }: { listed: Delivery }) {
  const delivery = useLatestDelivery(listed);
  const { agent_id: agentId, conversation_id: conversationId, turn_id: turnId } = delivery;
  const progress = [
    delivery.scheduled ? "Scheduled" : "Pushed",
    formatCount(delivery.turns_sent, "turn"),
    formatCount(delivery.spans_sent, "span"),
    delivery.spans_rejected > 0 && `${delivery.spans_rejected} rejected`,
  ];
  const otherTurnCount = (delivery.turn_count ?? 1) - 1;
  return (
    <>
      <div className="line">
        {agentId ? (
          <Link
            to={buildDebugPath(agentId, conversationId, { turn: turnId })}
            title={turnId ? "Open the turn" : "Open the conversation"}
          >
            {conversationId}
          </Link>
        ) : (
          conversationId
        )}
        {otherTurnCount > 0 && ` and ${formatCount(otherTurnCount, "more turn")}`}
      </div>
      <p className="preview">{progress.filter(Boolean).join(" · ")}</p>
      {delivery.error && <p className="erred">{delivery.error}</p>}
    </>
  );
}

function DeliveryStatus({ listed }: { listed: Delivery }) {
  const { id, status, error, agent_id: agentId, turn_count: turnCount } = useLatestDelivery(listed);
  async function retryDelivery() {
    const response = await request("post", "/deliveries/{id}/retry", { path: { id } });
    queryClient.setQueryData(buildQuery("/deliveries/{id}", { path: { id } }).queryKey, response);
    await queryClient.invalidateQueries({ queryKey: ["/destinations"] });
  }
  const hasTurns = agentId !== null || (turnCount ?? 1) > 1;
  return (
    <div className="actions">
      <StatusPill status={status}>
        {status === "pending" && error ? "Retrying" : undefined}
      </StatusPill>
      {status === "failed" && hasTurns && (
        <ActionButton onAction={retryDelivery}>Retry</ActionButton>
      )}
    </div>
  );
}

const COLUMNS: Column<Delivery>[] = [
  {
    heading: "Conversation",
    className: "main wraps",
    render: (delivery) => <DeliverySummary listed={delivery} />,
  },
  { heading: "Destination", className: "clipped", render: (delivery) => delivery.destination },
  { heading: "Status", render: (delivery) => <DeliveryStatus listed={delivery} /> },
  {
    heading: "Started",
    className: "figure optional",
    render: (delivery) => <Time value={delivery.created_at} />,
  },
];

/** Discards the loaded deliveries, and loads the first page again. */
export function reloadDeliveries() {
  queryClient.removeQueries({ queryKey: ["/deliveries/{id}"] });
  return queryClient.resetQueries({ queryKey: ["/deliveries"] });
}

/** The filters are in the URL, so that Back from a turn returns to the same list. */
export function DeliveryList({ destinationNames }: { destinationNames: string[] }) {
  const [pageQuery, updateQuery] = usePageQuery();
  const [status, destination] = ["status", "destination"].map((name) => pageQuery.get(name) ?? "");
  const query = usePagedApi(
    "/deliveries",
    { query: { status, destination } },
    { gcTime: 0, refetchOnWindowFocus: false },
  );
  const names = [...new Set([...destinationNames, destination])].filter(Boolean);
  const empty = (
    <div className="panel">
      {status || destination ? (
        <Empty title="No delivery matches" />
      ) : (
        <Empty title="No deliveries">
          Push a conversation from its debug view, or turn on a schedule.
        </Empty>
      )}
    </div>
  );
  return (
    <div className="stack" id="deliveries">
      <div className="actions">
        <Field
          label="Status"
          as="select"
          value={status}
          onChange={(event) => updateQuery({ status: event.target.value })}
        >
          <Options options={STATUS_OPTIONS} />
        </Field>
        <Field
          label="Sent to"
          as="select"
          value={destination}
          onChange={(event) => updateQuery({ destination: event.target.value })}
        >
          <Options options={[["", "Any"], ...names.map((name) => [name, name] as const)]} />
        </Field>
      </div>
      <PagedList query={query} getItems={(page) => page.deliveries} empty={empty}>
        {(deliveries) => <Table columns={COLUMNS} items={deliveries} getKey={({ id }) => id} />}
      </PagedList>
    </div>
  );
}
