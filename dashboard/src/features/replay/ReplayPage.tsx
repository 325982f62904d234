import { useState } from "react";
import { Link } from "react-router";
import { request } from "@/api/client";
import { downloadFile } from "@/api/download";
import { refetchQueries } from "@/api/queries";
import { buildAgentPath, buildProblemPath } from "@/app/links";
import { usePathIds } from "@/app/location";
import { ActionButton } from "@/components/Buttons";
import { QueryView } from "@/components/Feedback";
import { Icon } from "@/components/Icon";
import { Page, PageHeader } from "@/components/Page";
import { Time } from "@/components/Values";
import { toFilters } from "../search/filters";
import { CaseTable } from "./CaseTable";
import { ReplayDialog } from "./ReplayDialog";
import { ReplayTitle, VerdictPill } from "./ReplayLabels";
import { ReplayProgress } from "./ReplayProgress";
import { hasEnded, type Replay } from "./replays";
import { useReplay } from "./useReplay";

function ReplayActions({ replay }: { replay: Replay }) {
  const [isDialogOpen, setIsDialogOpen] = useState(false);
  const path = { id: replay.id };
  async function cancelReplay() {
    await request("post", "/replays/{id}/cancel", { path });
    await refetchQueries();
  }
  // "Run again" must not take the position of "Cancel", where a late click would reach it.
  return (
    <>
      {replay.filter && hasEnded(replay) && (
        <ActionButton onAction={() => setIsDialogOpen(true)}>Run again</ActionButton>
      )}
      {replay.filter && (
        <ActionButton
          className="primary"
          onAction={() => downloadFile("/replays/{id}/cases", { path })}
        >
          <Icon name="download" />
          Save as test cases
        </ActionButton>
      )}
      {replay.status === "running" && <ActionButton onAction={cancelReplay}>Cancel</ActionButton>}
      {isDialogOpen && (
        <ReplayDialog
          agentId={replay.agent_id}
          // `until` excludes the turns that arrived after the replay started.
          filter={{ until: replay.created_at, ...replay.filter }}
          defaults={replay}
          onClose={() => setIsDialogOpen(false)}
        />
      )}
    </>
  );
}

function SummaryPanel({ replay }: { replay: Replay }) {
  const filters = toFilters(replay.filter ?? {});
  const sourcePath = filters.problem
    ? buildProblemPath(replay.agent_id, filters.problem[0])
    : buildAgentPath(replay.agent_id, "/search", filters);
  const title = <ReplayTitle replay={replay} />;
  return (
    <section className="panel replay-summary">
      <header>
        <h2>{replay.filter ? <Link to={sourcePath}>{title}</Link> : title}</h2>
        <span className="hint">
          Started by {replay.created_by}, <Time value={replay.created_at} />
        </span>
      </header>
      <ReplayProgress replay={replay} />
      {hasEnded(replay) && replay.summary.length > 0 && (
        <ul className="summary" aria-label="Summary">
          {replay.summary.map(({ text, tone }, index) => (
            <li key={index} className={tone}>
              {text}
            </li>
          ))}
        </ul>
      )}
    </section>
  );
}

export default function ReplayPage() {
  const query = useReplay(usePathIds().resourceId);
  return (
    <Page name="replay" title="Replay">
      <QueryView query={query}>
        {(replay) => (
          <>
            <PageHeader
              title="Replay"
              breadcrumbs={[
                ["Agents", "/"],
                [replay.agent_id, buildAgentPath(replay.agent_id, "/overview")],
                ["Replays", buildAgentPath(replay.agent_id, "/replay")],
              ]}
              badge={<VerdictPill replay={replay} />}
              actions={<ReplayActions replay={replay} />}
            />
            <SummaryPanel replay={replay} />
            <CaseTable replay={replay} />
          </>
        )}
      </QueryView>
    </Page>
  );
}
