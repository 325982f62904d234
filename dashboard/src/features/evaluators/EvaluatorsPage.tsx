import { Link } from "react-router";
import { useApi } from "@/api/queries";
import { buildAgentPath, buildEvaluatorPath } from "@/app/links";
import { usePageQuery, usePathIds } from "@/app/location";
import { QueryView } from "@/components/Feedback";
import { AgentHeader, Page } from "@/components/Page";
import { type Column, Table } from "@/components/Table";
import { formatCount, formatScore } from "@/lib/format";
import { formatCoverage, formatSpend, formatType, StatePill, TrustPill } from "./EvaluatorFacts";
import { EvaluatorForm } from "./EvaluatorForm";
import {
  buildLowScoresPath,
  EVALUATOR_TYPES,
  type Evaluator,
  getPollIntervalMs,
  isEvaluatorType,
  LIST_URL,
} from "./evaluators";

function buildColumns(agentId: string): Column<Evaluator>[] {
  return [
    {
      heading: "Evaluator",
      className: "main wraps",
      render: (evaluator) => (
        <>
          <div className="line">
            <Link className="cover" to={buildEvaluatorPath(agentId, evaluator.name)}>
              {evaluator.name}
            </Link>
            <StatePill evaluator={evaluator} />
          </div>
          <p className="preview">{formatType(evaluator)}</p>
          {evaluator.error && <p className="preview">{evaluator.error}</p>}
        </>
      ),
    },
    {
      heading: "Agreement",
      className: "agreement",
      render: ({ agreement }) =>
        agreement ? (
          <>
            <TrustPill agreement={agreement} />
            <p className="preview">
              {`AUROC ${formatScore(agreement.auroc)}, ${formatCount(agreement.label_count, "label")}`}
            </p>
          </>
        ) : (
          <span className="muted">Not measured</span>
        ),
    },
    { heading: "Coverage", className: "figure optional", render: formatCoverage },
    {
      heading: "Mean score",
      className: "figure optional",
      render: ({ coverage }) => formatScore(coverage.mean),
    },
    {
      heading: "Spend today",
      className: "figure optional",
      render: ({ spend }) => (spend ? formatSpend(spend.cents_today, spend.calls_today) : "Free"),
    },
    {
      heading: "Lowest scores",
      isHeadingHidden: true,
      className: "unbroken optional",
      render: ({ name }) => (
        <Link className="above-cover" to={buildLowScoresPath(agentId, name)}>
          Lowest scores
        </Link>
      ),
    },
  ];
}

function EvaluatorList({ agentId }: { agentId: string }) {
  const query = useApi(
    LIST_URL,
    { path: { agentId } },
    { refetchInterval: ({ state }) => getPollIntervalMs(state.data?.evaluators) },
  );
  return (
    <QueryView query={query}>
      {({ evaluators }) => (
        <>
          {evaluators.length ? (
            <Table columns={buildColumns(agentId)} items={evaluators} getKey={({ name }) => name} />
          ) : (
            <p className="muted">
              No evaluators yet. An evaluator scores answers from 0 to 1, and its score can be
              searched, charted and alerted on.
            </p>
          )}
          <section className="evaluator-types" aria-label="New evaluator">
            {Object.entries(EVALUATOR_TYPES).map(([type, { label, description }]) => (
              <div key={type} className="card">
                <Link className="cover" to={buildAgentPath(agentId, "/evals", { new: type })}>
                  {`New ${type === "llm" ? label : type} evaluator`}
                </Link>
                <p className="muted">{description}</p>
              </div>
            ))}
          </section>
        </>
      )}
    </QueryView>
  );
}

export default function EvaluatorsPage() {
  const { agentId } = usePathIds();
  const newType = usePageQuery()[0].get("new");
  return (
    <Page name="evaluators" title={`Evaluators of ${agentId}`}>
      <AgentHeader agentId={agentId} currentTab="Evaluators" />
      {isEvaluatorType(newType) ? (
        <EvaluatorForm key={newType} agentId={agentId} type={newType} />
      ) : (
        <EvaluatorList agentId={agentId} />
      )}
    </Page>
  );
}
