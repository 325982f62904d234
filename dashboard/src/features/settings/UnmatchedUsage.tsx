import type { Schemas } from "@/api/client";
import { usePagedApi } from "@/api/queries";
import { SettingSection } from "@/components/Page";
import { type Column, PagedList, Table } from "@/components/Table";
import { Time } from "@/components/Values";
import { formatMoney } from "@/lib/format";

const COLUMNS: Column<Schemas["UnmatchedEvent"]>[] = [
  {
    heading: "Event",
    className: "main wraps",
    render: (event) => (
      <>
        <p>{event.event_id}</p>
        <p className="hint">Conversation {event.conversation_id}</p>
        <p className="hint">Turn {event.turn_id}</p>
      </>
    ),
  },
  { heading: "Billed", className: "figure", render: (event) => formatMoney(event.cost_cents) },
  {
    heading: "Received",
    className: "figure optional",
    render: (event) => <Time value={event.received_at} />,
  },
];

export function UnmatchedUsage({ agentId }: { agentId: string }) {
  const query = usePagedApi("/agents/{agentId}/unmatched-usage", { path: { agentId } });
  return (
    <SettingSection
      title="Unmatched usage events"
      description="Amounts that the usage callback reported for an unknown turn. They are in no total. Each counts when its turn arrives, or when it is sent again with the right ids."
    >
      <PagedList
        query={query}
        getItems={(page) => page.events}
        empty={<p className="hint">None. Every event matches a turn.</p>}
      >
        {(events) => <Table columns={COLUMNS} items={events} getKey={(event) => event.event_id} />}
      </PagedList>
    </SettingSection>
  );
}
