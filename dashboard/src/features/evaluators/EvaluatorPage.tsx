import { hasStatus } from "@/api/errors";
import { useApi } from "@/api/queries";
import { buildAgentPath } from "@/app/links";
import { usePageQuery, usePathIds } from "@/app/location";
import { Notice, QueryView } from "@/components/Feedback";
import { Page, PageHeader, SettingSection } from "@/components/Page";
import { Fact } from "@/components/Values";
import { formatNumber, formatScore } from "@/lib/format";
import { AgreementSummary } from "./AgreementSummary";
import { DefinitionFacts } from "./DefinitionFacts";
import { EvaluatorActions } from "./EvaluatorActions";
import { formatCoverage, formatSpend, StatePill } from "./EvaluatorFacts";
import { EvaluatorForm } from "./EvaluatorForm";
import { EVALUATOR_URL, type Evaluator, getPollIntervalMs, PASS_THRESHOLD } from "./evaluators";
import { Labelling } from "./Labelling";
import { Disagreements, LowestScores } from "./ScoredTurns";

function EvaluatorReport({ agentId, evaluator }: { agentId: string; evaluator: Evaluator }) {
  const { scope, error, pending, coverage, spend } = evaluator;
  return (
    <>
      {error && <Notice tone="warn">{error}</Notice>}
      <SettingSection
        title="Scores"
        description={`From 0 to 1. A score below ${PASS_THRESHOLD} predicts a wrong ${scope}.`}
      >
        <dl className="facts">
          <Fact name="Coverage">{formatCoverage(evaluator)}</Fact>
          <Fact name="Pending">{formatNumber(pending)}</Fact>
          <Fact name="Mean score">{formatScore(coverage.mean)}</Fact>
          <Fact name="Spend today">
            {spend ? formatSpend(spend.cents_today, spend.calls_today) : "Free"}
          </Fact>
          {spend && (
            <Fact name="Total spend">{formatSpend(spend.cents_total, spend.calls_total)}</Fact>
          )}
        </dl>
      </SettingSection>
      <SettingSection title="Agreement" description="How far the scores can be trusted.">
        <div className="stack">
          <AgreementSummary evaluator={evaluator} />
          <Labelling agentId={agentId} evaluator={evaluator} />
        </div>
      </SettingSection>
      <SettingSection title="Lowest scores" description="The most likely failures.">
        <LowestScores agentId={agentId} evaluator={evaluator} />
      </SettingSection>
      <SettingSection
        title="Disagreements"
        description="Where the score contradicts an operator's verdict. Either one may be wrong."
      >
        <Disagreements agentId={agentId} evaluator={evaluator} />
      </SettingSection>
      <SettingSection title="Definition" description="What is scored, and how.">
        <DefinitionFacts evaluator={evaluator} />
      </SettingSection>
    </>
  );
}

export default function EvaluatorPage() {
  const { agentId, resourceId: name } = usePathIds();
  const isEditing = usePageQuery()[0].has("edit");
  const query = useApi(
    EVALUATOR_URL,
    { path: { agentId, name } },
    { refetchInterval: ({ state: { data } }) => getPollIntervalMs(data && [data.evaluator]) },
  );
  const evaluator = query.data?.evaluator;
  const isDeleted = hasStatus(query.error, 404);
  const hasControls = evaluator && !isDeleted && !isEditing;
  return (
    <Page name="evaluator" title={`Evaluator ${name}`}>
      <PageHeader
        title={name}
        breadcrumbs={[
          [agentId, buildAgentPath(agentId, "/overview")],
          ["Evaluators", buildAgentPath(agentId, "/evals")],
        ]}
        badge={hasControls && <StatePill evaluator={evaluator} />}
        actions={hasControls && <EvaluatorActions agentId={agentId} evaluator={evaluator} />}
      />
      {/* The form is outside `QueryView`, so that a deletion does not discard its input. */}
      {isEditing && evaluator ? (
        <EvaluatorForm
          agentId={agentId}
          type={evaluator.type}
          latest={evaluator}
          isDeleted={isDeleted}
        />
      ) : (
        <QueryView query={query}>
          {(data) => <EvaluatorReport agentId={agentId} evaluator={data.evaluator} />}
        </QueryView>
      )}
    </Page>
  );
}
