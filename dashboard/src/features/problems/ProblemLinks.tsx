// Compact lists of problems, for an agent's card and for a turn.

import { Link } from "react-router";
import { useApi } from "@/api/queries";
import { buildAgentPath, buildProblemPath } from "@/app/links";
import { getPollInterval } from "@/features/search/indexing";
import { formatNumber } from "@/lib/format";
import type { Problem } from "./problems";

const MAX_CARD_PROBLEMS = 5;
/** Longer than `POLL_INTERVAL_MS`, because the request can query the index. */
export const PROBLEM_POLL_INTERVAL_MS = 30_000;

export function useProblems(agentId: string, enabled = true) {
  return useApi(
    "/agents/{agentId}/problems",
    { path: { agentId } },
    {
      enabled,
      refetchInterval: ({ state: { data } }) =>
        getPollInterval(PROBLEM_POLL_INTERVAL_MS, data?.pending, data?.turns),
    },
  );
}

function getState({ status, onset, ended, history }: Problem): [tone: string, label: string] {
  if (status === "resolved") return ["good", "Resolved"];
  if (status === "ignored") return ["plain", "Ignored"];
  if (ended) return ["plain", "Ended"];
  if (history.at(-1)?.event === "returned") return ["bad", "Reopened"];
  return onset ? ["bad", "Regression"] : ["warn", "Recurring"];
}

export function ProblemStatePill({ problem }: { problem: Problem }) {
  const [tone, label] = getState(problem);
  return <span className={`pill ${tone}`}>{label}</span>;
}

function ProblemLinkItems({ agentId, problems }: { agentId: string; problems: Problem[] }) {
  return problems.map((problem) => (
    <li key={problem.id}>
      <ProblemStatePill problem={problem} />
      <Link to={buildProblemPath(agentId, problem.id)} title={problem.title}>
        {problem.title}
      </Link>
    </li>
  ));
}

/** The worst open problems. If they cannot be loaded it is empty, and the overview says why. */
export function AgentProblems({ agentId, isVisible }: { agentId: string; isVisible: boolean }) {
  const { data } = useProblems(agentId, isVisible);
  const problems = data?.problems.filter(({ status }) => status === "open") ?? [];
  return (
    <ul className="problem-links" aria-label="Problems">
      <ProblemLinkItems agentId={agentId} problems={problems.slice(0, MAX_CARD_PROBLEMS)} />
      {problems.length > MAX_CARD_PROBLEMS && (
        <li>
          <Link className="hint" to={buildAgentPath(agentId, "/overview")}>
            {`${formatNumber(problems.length - MAX_CARD_PROBLEMS)} more`}
          </Link>
        </li>
      )}
    </ul>
  );
}

/** The problems that a finished `turn` belongs to. */
export function TurnProblems({
  turn: { id, agent_id: agentId, created_at: since },
}: {
  turn: { id: string; agent_id: string; created_at: string };
}) {
  const until = new Date(Date.parse(since) + 1000).toISOString();
  const { data } = useApi("/agents/{agentId}/problems", {
    path: { agentId },
    query: { id, since, until },
  });
  const problems = data?.problems.filter(({ status }) => status !== "ignored") ?? [];
  return (
    <ul className="problem-links of-turn" aria-label="Problems of this turn">
      <ProblemLinkItems agentId={agentId} problems={problems} />
    </ul>
  );
}
