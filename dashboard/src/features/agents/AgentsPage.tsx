import { POLL_INTERVAL_MS, usePagedApi } from "@/api/queries";
import { canDebug } from "@/app/session";
import { Empty } from "@/components/Feedback";
import { Page, PageHeader } from "@/components/Page";
import { PagedList } from "@/components/Table";
import { useListPosition } from "@/lib/useListPosition";
import { AgentCard } from "./AgentCard";
import { FirstTraceGuide } from "./FirstTraceGuide";
import { IdFinder } from "./IdFinder";

export default function AgentsPage() {
  const query = usePagedApi("/agents", {}, { refetchInterval: POLL_INTERVAL_MS });
  const listRef = useListPosition(query);
  const hasAgents = query.data?.pages.some(({ agents }) => agents.length);
  const empty = canDebug() ? (
    <FirstTraceGuide />
  ) : (
    <Empty title="No conversations yet">They appear here once an agent has had one.</Empty>
  );
  return (
    <Page name="agents" title="Agents">
      <PageHeader title="Agents" />
      {hasAgents && canDebug() && <IdFinder />}
      <div ref={listRef}>
        <PagedList query={query} getItems={(page) => page.agents} empty={empty}>
          {(agents) => (
            <div className="agents">
              {agents.map((agent) => (
                <AgentCard key={agent.id} agent={agent} />
              ))}
            </div>
          )}
        </PagedList>
      </div>
    </Page>
  );
}
