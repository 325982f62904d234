import { Link } from "react-router";
import { POLL_INTERVAL_MS, usePagedApi } from "@/api/queries";
import { buildAgentPath, buildReplayPath } from "@/app/links";
import { usePathIds } from "@/app/location";
import { Empty } from "@/components/Feedback";
import { AgentHeader, Page } from "@/components/Page";
import { type Column, PagedList, Table } from "@/components/Table";
import { Time } from "@/components/Values";
import { ReplayTitle, VerdictPill } from "./ReplayLabels";
import type { ReplaySummary } from "./replays";

const COLUMNS: Column<ReplaySummary>[] = [
  {
    heading: "Replay",
    className: "main",
    render: (replay) => (
      <Link className="cover" to={buildReplayPath(replay.agent_id, replay.id)}>
        <ReplayTitle replay={replay} />
      </Link>
    ),
  },
  { heading: "Result", className: "unbroken", render: (replay) => <VerdictPill replay={replay} /> },
  { heading: "Started by", className: "clipped optional", render: (replay) => replay.created_by },
  {
    heading: "Started",
    className: "figure",
    render: (replay) => <Time value={replay.created_at} />,
  },
];

export default function ReplaysPage() {
  const { agentId } = usePathIds();
  const query = usePagedApi(
    "/agents/{agentId}/replays",
    { path: { agentId } },
    { refetchInterval: POLL_INTERVAL_MS },
  );
  const empty = (
    <Empty title="No replays yet">
      A replay reruns many questions against the agent, to show whether a fix worked. Start one with
      “Replay these turns”, on a problem or in a{" "}
      <Link to={buildAgentPath(agentId, "/search")}>search</Link>.
    </Empty>
  );
  return (
    <Page name="replays" title={`Replays of ${agentId}`}>
      <AgentHeader agentId={agentId} currentTab="Replays" />
      <PagedList query={query} getItems={(page) => page.replays} empty={empty}>
        {(replays) => <Table columns={COLUMNS} items={replays} getKey={({ id }) => id} />}
      </PagedList>
    </Page>
  );
}
