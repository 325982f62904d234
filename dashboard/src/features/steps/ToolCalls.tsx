// A turn's tool calls, with their inputs and outputs.

import { useState } from "react";
import { Link } from "react-router";
import type { Schemas } from "@/api/client";
import { buildAgentPath } from "@/app/links";
import { ActionButton } from "@/components/Buttons";
import { ShowMore } from "@/components/Disclosure";
import { JsonTree } from "@/components/JsonTree";
import { Labelled } from "@/components/Payload";
import { StatusPill } from "@/components/Values";
import { GateButton } from "@/features/approvals/GateButton";
import { OutcomeLine } from "@/features/approvals/OutcomeLine";
import { RealRunPill, RecordingPill } from "@/features/approvals/WhatIfNote";
import { fetchTurn } from "@/features/forks/originalTurn";
import { formatDuration, formatMoney } from "@/lib/format";
import { findSplitIndex } from "@/lib/text";
import type { Outline } from "./outlineQuery";

type Call = Schemas["OutlineCall"];
type PayloadField = Call["cut"][number];

const PREVIEW_LINE_COUNT = 8;
const PREVIEW_LENGTH = 500;
const NOT_RUN_STATUSES = ["pending", "rejected", "withdrawn", "running", "resumed"];

interface ToolCallsProps {
  turn: Outline;
  isWhatIf: boolean;
  onShowStep: (stepId: string) => void;
}

export function ToolCalls(props: ToolCallsProps) {
  return (
    <div className="stack tight call-list">
      <ShowMore items={props.turn.tool_calls} noun="tool calls" initialCount={10}>
        {(call, index) => <CallCard key={index} call={call} {...props} />}
      </ShowMore>
    </div>
  );
}

function CallCard({ turn, call, isWhatIf, onShowStep }: ToolCallsProps & { call: Call }) {
  const hasRun = !NOT_RUN_STATUSES.includes(call.status);
  const showsStatus =
    call.status !== "ok" && (hasRun || call.status === "running" || !call.decision);
  const usage = [
    call.latency_ms != null && formatDuration(call.latency_ms),
    call.cost_cents != null && formatMoney(call.cost_cents),
  ];
  const renderField = (field: PayloadField, title: string) => (
    <Labelled title={title}>
      {call.cut?.includes(field) ? (
        <TruncatedPayload
          key={`${call.step_id}${call[field]}`}
          turn={turn}
          call={call}
          field={field}
        />
      ) : (
        <JsonTree value={call[field]} />
      )}
    </Labelled>
  );
  return (
    <div className="card call">
      <header>
        <h4>
          <code>{call.tool}</code>
        </h4>
        <span className="pill plain">{call.type}</span>
        {call.from_recording && <RecordingPill />}
        {isWhatIf && hasRun && !call.guarded && <RealRunPill />}
        {showsStatus && <StatusPill status={call.status} />}
        <span className="muted last">{usage.filter(Boolean).join(" · ")}</span>
      </header>
      {call.decision && <OutcomeLine outcome={call.decision} />}
      <div className="columns">
        {renderField("input", "Input")}
        {(call.output != null || (hasRun && !call.error)) && renderField("output", "Output")}
        {call.error && <div className="erred">{renderField("error", "Error")}</div>}
      </div>
      <footer>
        <button type="button" className="link" onClick={() => onShowStep(call.step_id)}>
          Show step
        </button>
        <Link to={buildAgentPath(turn.agent_id, "/search", { tool: call.tool })}>
          Other calls of this tool
        </Link>
        <GateButton agentId={turn.agent_id} tool={call.tool} />
      </footer>
    </div>
  );
}

/** A payload of which the outline has only the start. The rest is fetched on request. */
function TruncatedPayload({
  turn,
  call,
  field,
}: {
  turn: Outline;
  call: Call;
  field: PayloadField;
}) {
  const [fullCall, setFullCall] = useState<Schemas["ToolCall"] | null>(null);
  async function fetchFullCall() {
    const hasSameIds = (other: Pick<Call, "step_id" | "call_id" | "tool">) =>
      other.step_id === call.step_id && other.call_id === call.call_id && other.tool === call.tool;
    const index = turn.tool_calls.filter(hasSameIds).indexOf(call);
    const { tool_calls: calls } = await fetchTurn(turn.conversation_id, turn.id);
    const match = calls.filter(hasSameIds)[index];
    if (!match) throw new Error("The call has changed since it was shown.");
    setFullCall(match);
  }
  if (fullCall) return <JsonTree value={fullCall[field]} defaultExpanded />;
  const lines = String(call[field]).slice(0, -1).split("\n", PREVIEW_LINE_COUNT).join("\n");
  return (
    <div className="payload code">
      <pre className="text">{lines.slice(0, findSplitIndex(lines, 0, PREVIEW_LENGTH))}…</pre>
      <ActionButton className="link toggle" onAction={fetchFullCall}>
        Show all
      </ActionButton>
    </div>
  );
}
