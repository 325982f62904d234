// Recent telemetry that is incomplete or was rejected, and the setting that fixes each case.

import { Fragment, type ReactNode } from "react";
import { Link } from "react-router";
import type { Schemas } from "@/api/client";
import { useApi } from "@/api/queries";
import { buildAgentPath, buildDebugPath } from "@/app/links";
import { ActionButton } from "@/components/Buttons";
import { Empty, QueryView } from "@/components/Feedback";
import { Page, PageHeader, SettingSection } from "@/components/Page";
import { Time } from "@/components/Values";
import { formatNumber } from "@/lib/format";

const REFRESH_INTERVAL_MS = 15_000;
const MISSING_DATA_LABELS = {
  content: "no text",
  tokens: "no tokens",
  conversation_id: "no conversation id",
};

function Entry({ title, time, children }: { title: ReactNode; time: string; children: ReactNode }) {
  return (
    <li className="panel">
      <header>
        <strong>{title}</strong>
        <span className="hint">
          <Time value={time} />
        </span>
      </header>
      {children}
    </li>
  );
}

/** Backticks in `text` delimit code. */
function Remediation({ text, sender }: { text: string; sender?: string | null }) {
  return (
    <p className="fix">
      {sender ? `Fix for ${sender}: ` : "Fix: "}
      {text.split("`").map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}
    </p>
  );
}

function Section({
  children,
  ...props
}: {
  title: string;
  description: string;
  children: ReactNode[];
}) {
  return (
    <SettingSection {...props}>
      {children.length ? <ul className="arrivals">{children}</ul> : <p className="hint">None.</p>}
    </SettingSection>
  );
}

function AgentEntry({ agent_id: agentId, ...agent }: Schemas["AgentArrivals"]) {
  return (
    <Entry title={<Link to={buildAgentPath(agentId)}>{agentId}</Link>} time={agent.last_turn_at}>
      {agent.lacking.map((turns, index) => (
        <Fragment key={index}>
          <p>
            {`${turns.count} of ${agent.turns_checked} with ${MISSING_DATA_LABELS[turns.lacks]}. `}
            <Link to={buildDebugPath(agentId, turns.conversation_id, { turn: turns.turn_id })}>
              Open the latest
            </Link>
          </p>
          <Remediation text={turns.fix} sender={turns.sender} />
        </Fragment>
      ))}
      {!agent.lacking.length && <p>Nothing is missing.</p>}
    </Entry>
  );
}

function Report({ agents, unlisted, refused }: Schemas["Arrivals"]) {
  if (agents.length + unlisted.length + refused.length === 0) {
    return (
      <Empty title="Nothing has arrived">
        Look in your agent's log for a wrong URL or key (a 401). Exporters send every five seconds.
      </Empty>
    );
  }
  return (
    <div>
      <Section title="Latest turns" description="What each agent's newest turns lack.">
        {agents.map((agent) => (
          <AgentEntry key={agent.agent_id} {...agent} />
        ))}
      </Section>
      <Section
        title="Traces that became no turn"
        description="Seen in the last day. This is expected for health checks and other traces with no agent work."
      >
        {unlisted.map((traces, index) => (
          <Entry
            key={index}
            title={[traces.service, traces.span_name].filter(Boolean).join(" · ") || "Log records"}
            time={traces.last_seen}
          >
            <p>{`${traces.count ? `${formatNumber(traces.count)} or more. ` : ""}${traces.reason}`}</p>
            <Remediation text={traces.fix} />
            <p className="hint">Latest trace: {traces.trace_ids[0]}</p>
          </Entry>
        ))}
      </Section>
      <Section title="Rejected" description="Not stored, in the last day.">
        {refused.map((rejection, index) => (
          <Entry
            key={index}
            title={`${formatNumber(rejection.count)} or more ${rejection.what.replaceAll("_", " ")} from ${rejection.sent_by}`}
            time={rejection.last_seen}
          >
            <p>Reason: {rejection.reason}</p>
            <Remediation text={rejection.fix} />
          </Entry>
        ))}
      </Section>
    </div>
  );
}

export default function ArrivalsPage() {
  const query = useApi("/arrivals", {}, { refetchInterval: REFRESH_INTERVAL_MS });
  const refreshButton = (
    <ActionButton onAction={() => query.refetch({ throwOnError: true })}>Refresh</ActionButton>
  );
  return (
    <Page name="arrivals" title="Arrivals">
      <PageHeader title="Arrivals" actions={refreshButton} />
      <QueryView query={query}>{(report) => <Report {...report} />}</QueryView>
    </Page>
  );
}
