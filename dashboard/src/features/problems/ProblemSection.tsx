import { Link } from "react-router";
import { formatError } from "@/api/errors";
import { buildProblemPath } from "@/app/links";
import { formatCount, formatNumber } from "@/lib/format";
import { ProblemStatePill, useProblems } from "./ProblemLinks";
import { type Problem, summarizeProblem } from "./problems";

const MAX_VISIBLE_PROBLEMS = 6;

function ProblemRows({ agentId, problems }: { agentId: string; problems: Problem[] }) {
  return (
    <ol className="problem-rows">
      {problems.map((problem) => (
        <li key={problem.id}>
          <ProblemStatePill problem={problem} />
          <Link className="cover" to={buildProblemPath(agentId, problem.id)}>
            {problem.title}
          </Link>
          <span className="hint">{summarizeProblem(problem)}</span>
        </li>
      ))}
    </ol>
  );
}

/** The overview's first section. The page's filters and period do not apply to it. */
export function ProblemSection({ agentId }: { agentId: string }) {
  const { data, error } = useProblems(agentId);
  const problems = data?.problems ?? [];
  const openProblems = problems.filter(({ status }) => status === "open");
  const visible = openProblems.slice(0, MAX_VISIBLE_PROBLEMS);
  const collapsed = problems.filter((problem) => !visible.includes(problem));
  const closedCount = problems.length - openProblems.length;
  const collapsedCounts = [
    openProblems.length > visible.length &&
      `${formatNumber(openProblems.length - visible.length)} more`,
    closedCount > 0 && `${formatNumber(closedCount)} resolved or ignored`,
  ];
  const notes = [
    error && `Could not be loaded: ${formatError(error)}`,
    data &&
      `${visible.length ? "In" : "None open, in"} ${formatCount(data.turns, "turn")}, regardless of filters`,
    data?.too_little_traffic && "too little traffic to detect most regressions",
    data?.pending && `about ${formatCount(data.pending, "turn")} not yet analyzed`,
  ];
  return (
    <section className="problems" aria-label="Problems">
      <header>
        <h2>Problems</h2>
        <span className="hint">{notes.filter(Boolean).join(" · ") || "Loading…"}</span>
      </header>
      {problems.length > 0 && (
        <div className="panel">
          {visible.length > 0 && <ProblemRows agentId={agentId} problems={visible} />}
          {collapsed.length > 0 && (
            <details>
              <summary>{collapsedCounts.filter(Boolean).join(", ")}</summary>
              <ProblemRows agentId={agentId} problems={collapsed} />
            </details>
          )}
        </div>
      )}
    </section>
  );
}
