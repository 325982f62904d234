import { useState } from "react";
import { request, type Schemas } from "@/api/client";
import { queryClient } from "@/api/queries";
import { rootUrl } from "@/app/config";
import { Dialog } from "@/components/Dialog";
import { Field, Form, getText, Options, SubmitButton } from "@/components/Form";
import { showToast } from "@/components/Toasts";
import { parseScoreName, SCORE_PREFIX } from "@/features/search/filters";
import { formatFilter } from "@/lib/filterText";
import { ScoreNameField } from "./ScoreNameField";

const DEFAULT_WINDOW_MINUTES = 15;

export const refetchAlerts = () => queryClient.invalidateQueries({ queryKey: ["/alerts"] });

interface AlertDialogProps {
  /** The alert as it was when the dialog opened. Absent for a new one. */
  existing?: Schemas["AlertView"];
  agentIds: string[];
  destinationNames: string[];
  metricLabels: Record<string, string>;
  onClose: () => void;
}

export function AlertDialog({
  existing,
  agentIds,
  destinationNames,
  metricLabels,
  onClose,
}: AlertDialogProps) {
  const rule = existing?.rule;
  const scoreName = parseScoreName(rule?.metric ?? "");
  const [metric, setMetric] = useState(scoreName ? SCORE_PREFIX : (rule?.metric ?? ""));
  const [agentId, setAgentId] = useState(existing?.agent_id ?? agentIds[0] ?? "");
  const isScore = metric === SCORE_PREFIX;
  const thresholdProps = { type: "number", min: isScore ? undefined : 0, step: "any" };

  async function saveAlert(values: FormData) {
    const getNumber = (name: string) => (getText(values, name) ? Number(values.get(name)) : null);
    const newRule = {
      metric: isScore ? SCORE_PREFIX + getText(values, "score_name") : metric,
      filter: getText(values, "rule.filter"), // the server also accepts a query string
      above: getNumber("rule.above"),
      below: getNumber("rule.below"),
      window_minutes: getNumber("rule.window_minutes"),
    };
    const body = {
      agent_id: getText(values, "agent_id"),
      destination: String(values.get("destination")),
      dashboard_url: rootUrl.href,
      revision: existing?.revision ?? 0,
      rule: metric ? (newRule as unknown as Schemas["RuleRequest"]) : null,
    };
    await request("put", "/alerts/{name}", {
      path: { name: getText(values, "alert") },
      body,
    }).finally(refetchAlerts);
    showToast("Saved.");
    onClose();
  }

  return (
    <Dialog title={existing ? "Edit alert" : "Add an alert"} onClose={onClose}>
      <Form className="stack" onSubmit={saveAlert}>
        <Field
          label="Name"
          name="alert"
          defaultValue={existing?.name}
          required
          readOnly={Boolean(existing)}
          data-autofocus={existing ? undefined : true}
        />
        {/* Free text, because an alert may be set up before its agent has sent anything. */}
        <Field
          label="Agent"
          name="agent_id"
          list="alert-agents"
          defaultValue={existing?.agent_id ?? agentIds[0]}
          onChange={(event) => setAgentId(event.target.value.trim())}
          required
        />
        <datalist id="alert-agents">
          {agentIds.map((id) => (
            <option key={id} value={id} />
          ))}
        </datalist>
        <Field
          label="Watch"
          name="rule.metric"
          as="select"
          value={metric}
          onChange={(event) => setMetric(event.target.value)}
        >
          <Options options={[["", "New and reopened problems"], ...Object.entries(metricLabels)]} />
          <option value={SCORE_PREFIX}>Mean of a score</option>
        </Field>
        {isScore && (
          <ScoreNameField
            agentId={agentIds.includes(agentId) ? agentId : null}
            defaultValue={scoreName ?? ""}
          />
        )}
        {metric && (
          <>
            <Field
              label="Above"
              name="rule.above"
              defaultValue={rule?.above ?? ""}
              hint={isScore ? "On the score's own scale." : "A rate is a number from 0 to 1."}
              {...thresholdProps}
            />
            <Field
              label="Below"
              name="rule.below"
              defaultValue={rule?.below ?? ""}
              hint={`Set either threshold, or both.${isScore ? "" : " Fewer than 1 turn means no data."}`}
              {...thresholdProps}
            />
            <Field
              label="Window (minutes)"
              name="rule.window_minutes"
              type="number"
              min={1}
              defaultValue={rule?.window_minutes ?? DEFAULT_WINDOW_MINUTES}
              required
            />
            <Field
              label="Only these turns"
              name="rule.filter"
              defaultValue={formatFilter(rule?.filter)}
              placeholder="environment=production"
              hint="Optional: search filters, joined by &."
            />
          </>
        )}
        <Field label="Send to" name="destination" as="select" defaultValue={existing?.destination}>
          <Options options={destinationNames.map((name) => [name, name])} />
        </Field>
        <div className="actions end">
          <SubmitButton>Save alert</SubmitButton>
        </div>
      </Form>
    </Dialog>
  );
}
