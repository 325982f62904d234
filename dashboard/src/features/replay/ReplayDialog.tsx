// Starts a replay, after showing its cost and the tools that could run for real.

import { queryOptions, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { useNavigate } from "react-router";
import { type Query, request, type Schemas } from "@/api/client";
import { downloadFile } from "@/api/download";
import { formatError } from "@/api/errors";
import { POLL_INTERVAL_MS, queryClient } from "@/api/queries";
import { buildReplayPath } from "@/app/links";
import { ActionButton } from "@/components/Buttons";
import { Dialog } from "@/components/Dialog";
import { Loading, Notice } from "@/components/Feedback";
import { Field, Form, SubmitButton } from "@/components/Form";
import { formatCount, formatNumber } from "@/lib/format";
import { sleep } from "@/lib/sleep";
import { getUnguardedTools, UnguardedTools } from "../approvals/UnguardedTools";
import { NoWebhookNotice } from "../forks/NoWebhookNotice";
import { CheckFields } from "./CheckFields";
import { type CheckInputs, mergeCheckInputs } from "./checkInputs";
import { EstimateFacts } from "./EstimateFacts";

const MAX_TURN_COUNT = 1000;
const MAX_CONCURRENCY = 32;
const DEBOUNCE_MS = 250;

type ReplayOptions = Pick<
  Schemas["ReplaySummary"],
  "total" | "concurrency" | "checks" | "propose_checks"
>;

const DEFAULT_OPTIONS: ReplayOptions = {
  total: 50,
  concurrency: 4,
  checks: {},
  propose_checks: true,
};

export interface ReplayDialogProps {
  agentId: string;
  /** The API's turn filters, time range included. */
  filter: Query;
  /** The options of a replay that is run again. */
  defaults?: ReplayOptions;
  onClose: () => void;
}

function buildEstimateQuery(agentId: string, filter: Query, limit: number, delayMs: number) {
  const url = "/agents/{agentId}/replays/estimate";
  return queryOptions({
    queryKey: [url, agentId, filter, limit],
    queryFn: async ({ signal }) => {
      await sleep(delayMs, signal);
      const options = { path: { agentId }, body: { filter, limit }, signal };
      return (await request("post", url, options)).estimate;
    },
    gcTime: 0,
    refetchInterval: ({ state: { data } }) =>
      data?.has_webhook && !data.pending ? false : POLL_INTERVAL_MS,
  });
}

export function ReplayDialog({
  agentId,
  defaults = DEFAULT_OPTIONS,
  onClose,
  ...props
}: ReplayDialogProps) {
  const navigate = useNavigate();
  // The page may advance a relative time range while the dialog is open.
  const [filter] = useState(props.filter);
  const [limitText, setLimitText] = useState(String(defaults.total));
  const [concurrencyText, setConcurrencyText] = useState(String(defaults.concurrency));
  const [proposeChecks, setProposeChecks] = useState(defaults.propose_checks);
  const [checkInputs, setCheckInputs] = useState<CheckInputs>({});

  const limit = Number(limitText);
  const isLimitValid = Number.isInteger(limit) && limit >= 1 && limit <= MAX_TURN_COUNT;
  const delayMs = limit === defaults.total ? 0 : DEBOUNCE_MS;
  const estimateQuery = buildEstimateQuery(agentId, filter, limit, delayMs);
  const { data: estimate, error } = useQuery({ ...estimateQuery, enabled: isLimitValid });
  // The checks and warnings stay while a new estimate loads, but its figures do not.
  const [lastEstimate, setLastEstimate] = useState(estimate);
  if (estimate && estimate !== lastEstimate) setLastEstimate(estimate);
  const unguardedTools = lastEstimate?.unguarded_tools ?? [];
  const buildChecks = () => mergeCheckInputs(defaults.checks, checkInputs);
  const options = { limit, propose_checks: proposeChecks };

  async function startReplay(values: FormData) {
    const body = {
      ...options,
      filter,
      checks: buildChecks(),
      concurrency: Number(concurrencyText),
      allow_unguarded_tools: values.has("allow_unguarded_tools"),
    };
    try {
      const { replay } = await request("post", "/agents/{agentId}/replays", {
        path: { agentId },
        body,
      });
      navigate(buildReplayPath(agentId, replay.id));
    } catch (error) {
      const tools = getUnguardedTools(error);
      if (!tools || !estimate) throw error;
      // The agent gained an unguarded tool after the estimate.
      queryClient.setQueryData(estimateQuery.queryKey, { ...estimate, unguarded_tools: tools });
    }
  }

  const downloadCases = async () =>
    downloadFile("/agents/{agentId}/turns/cases", {
      path: { agentId },
      query: { ...filter, ...options, checks: JSON.stringify(buildChecks()) },
    });

  function renderEstimate() {
    if (!isLimitValid) {
      return (
        <p className="hint">Enter a number of turns from 1 to {formatNumber(MAX_TURN_COUNT)}.</p>
      );
    }
    if (estimate)
      return <EstimateFacts estimate={estimate} concurrency={Number(concurrencyText)} />;
    if (error) return <Notice tone="bad">{formatError(error)}</Notice>;
    return <Loading label="Estimating the cost…" />;
  }

  return (
    <Dialog className="replay-dialog" title="Replay these turns" onClose={onClose}>
      <p>
        Each question starts a what-if run in its own fork, with the messages that came before it.
      </p>
      <Form className="stack" onSubmit={startReplay}>
        <div className="pair">
          <Field
            label="Max turns (newest first)"
            name="limit"
            type="number"
            min={1}
            max={MAX_TURN_COUNT}
            required
            value={limitText}
            onChange={(event) => setLimitText(event.target.value)}
          />
          <Field
            label="Concurrency"
            name="concurrency"
            type="number"
            min={1}
            max={MAX_CONCURRENCY}
            required
            value={concurrencyText}
            onChange={(event) => setConcurrencyText(event.target.value)}
          />
        </div>
        <div className="replay-estimate" aria-live="polite">
          {renderEstimate()}
        </div>
        {lastEstimate?.proposed_checks.length === 0 && (
          <p className="hint">
            No check is proposed. A case without checks is reported as unchecked.
          </p>
        )}
        {Boolean(lastEstimate?.proposed_checks.length) && (
          <div>
            <Field
              label="Check that they"
              type="checkbox"
              checked={proposeChecks}
              onChange={(event) => setProposeChecks(event.target.checked)}
            />
            <ul className="proposed">
              {lastEstimate?.proposed_checks.map((text) => (
                <li key={text}>{text}</li>
              ))}
            </ul>
          </div>
        )}
        <CheckFields
          agentId={agentId}
          defaults={defaults.checks}
          inputs={checkInputs}
          onChange={setCheckInputs}
        />
        {lastEstimate?.has_webhook === false && <NoWebhookNotice agentId={agentId} />}
        {lastEstimate?.has_webhook && unguardedTools.length > 0 && (
          <div className="stack tight">
            <UnguardedTools agentId={agentId} tools={unguardedTools} />
            {/* The key revokes the consent when the tools or the number of turns change. */}
            <Field
              key={JSON.stringify([unguardedTools, limit])}
              label="Let them run for real"
              name="allow_unguarded_tools"
              type="checkbox"
              required
            />
          </div>
        )}
        <div className="actions end">
          <ActionButton disabled={!estimate?.cases} onAction={downloadCases}>
            Save as test cases
          </ActionButton>
          <SubmitButton disabled={!estimate?.cases || !estimate.has_webhook}>
            {estimate ? `Replay ${formatCount(estimate.cases, "turn")}` : "Replay"}
          </SubmitButton>
        </div>
      </Form>
    </Dialog>
  );
}
