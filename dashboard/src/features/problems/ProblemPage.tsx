import { request } from "@/api/client";
import { buildQuery, queryClient, useApi } from "@/api/queries";
import { buildAgentPath } from "@/app/links";
import { usePathIds } from "@/app/location";
import { ActionButton } from "@/components/Buttons";
import { QueryView } from "@/components/Feedback";
import { Page, PageHeader } from "@/components/Page";
import { showToast } from "@/components/Toasts";
import { ReplayButton } from "@/features/replay/ReplayButton";
import { IndexingNotice } from "@/features/search/IndexingNotice";
import { PROBLEM_POLL_INTERVAL_MS, ProblemStatePill } from "./ProblemLinks";
import { ExamplesPanel, HistoryPanel, TraitsPanel, TrendPanel, UsersPanel } from "./ProblemPanels";
import { type Problem, summarizeProblem } from "./problems";

const PROBLEM_URL = "/agents/{agentId}/problems/{id}";
const STATUS_MESSAGES = {
  open: "Reopened.",
  resolved: "Resolved. It reopens if it continues or recurs.",
  ignored: "Ignored. It stays out of the list, and sends no alert.",
};

function ProblemHeading({ problem }: { problem: Problem }) {
  const { agentId, resourceId: id } = usePathIds();
  const isOpen = problem.status === "open";
  async function setStatus(status: Problem["status"]) {
    const path = { agentId, id };
    const changes = await request("patch", PROBLEM_URL, { path, body: { status } });
    const { queryKey } = buildQuery(PROBLEM_URL, { path });
    await queryClient.cancelQueries({ queryKey });
    queryClient.setQueryData(queryKey, (detail) => detail && { ...detail, ...changes });
    // Back must not show a cached list with the old status.
    queryClient.removeQueries({ queryKey: ["/agents/{agentId}/problems"], type: "inactive" });
    showToast(STATUS_MESSAGES[status]);
  }
  return (
    <div className="problem-heading">
      <div>
        <h2>{problem.title}</h2>
        <p>
          <ProblemStatePill problem={problem} />{" "}
          <span className="muted">{summarizeProblem(problem)}</span>
        </p>
      </div>
      <div className="actions">
        {/* One element for both actions, so that it keeps the focus. */}
        <ActionButton
          className={isOpen ? "primary" : undefined}
          onAction={() => setStatus(isOpen ? "resolved" : "open")}
        >
          {isOpen ? "Resolve" : "Reopen"}
        </ActionButton>
        {isOpen && <ActionButton onAction={() => setStatus("ignored")}>Ignore</ActionButton>}
        {problem.turn_count > 0 && <ReplayButton agentId={agentId} filter={{ problem: id }} />}
      </div>
    </div>
  );
}

export default function ProblemPage() {
  const { agentId, resourceId: id } = usePathIds();
  const query = useApi(
    PROBLEM_URL,
    { path: { agentId, id } },
    { refetchInterval: PROBLEM_POLL_INTERVAL_MS },
  );
  return (
    <Page name="problem" title={query.data?.problem.title ?? "Problem"}>
      <PageHeader
        title="Problem"
        breadcrumbs={[
          ["Agents", "/"],
          [agentId, buildAgentPath(agentId, "/overview")],
        ]}
      />
      <QueryView query={query}>
        {(detail) => (
          <>
            <ProblemHeading problem={detail.problem} />
            <IndexingNotice pendingCount={detail.pending} />
            <TrendPanel agentId={agentId} detail={detail} />
            <div className="problem-columns">
              <ExamplesPanel agentId={agentId} detail={detail} />
              <div className="stack">
                <TraitsPanel agentId={agentId} detail={detail} />
                <UsersPanel agentId={agentId} detail={detail} />
                <HistoryPanel problem={detail.problem} />
              </div>
            </div>
          </>
        )}
      </QueryView>
    </Page>
  );
}
