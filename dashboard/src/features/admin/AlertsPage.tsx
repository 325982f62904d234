import { useState } from "react";
import { Link } from "react-router";
import { request, type Schemas } from "@/api/client";
import { POLL_INTERVAL_MS, useApi } from "@/api/queries";
import { ActionButton } from "@/components/Buttons";
import { ConfirmDialog } from "@/components/Dialog";
import { Notice, QueryView } from "@/components/Feedback";
import { AdminHeader, Page, SettingSection } from "@/components/Page";
import { Time } from "@/components/Values";
import { formatNumber } from "@/lib/format";
import { AlertDialog, refetchAlerts } from "./AlertDialog";
import { TestResult } from "./TestResult";

type Alert = Schemas["AlertView"];

const MAX_SUGGESTED_AGENTS = 500;
const STATE_PILLS: Record<Alert["state"], [tone: string, label: string]> = {
  ok: ["plain", "OK"],
  firing: ["bad", "Firing"],
  no_data: ["warn", "No data"],
  error: ["bad", "Misconfigured"],
};

function AlertCard({
  alert,
  onEdit,
  onRemove,
}: {
  alert: Alert;
  onEdit: () => void;
  onRemove: () => void;
}) {
  const [testResult, setTestResult] = useState<Schemas["Trial"]>();
  const [tone, stateLabel] = STATE_PILLS[alert.state];
  const sendTest = async () =>
    setTestResult(await request("post", "/alerts/{name}/test", { path: { name: alert.name } }));
  return (
    <article className="panel card" aria-label={alert.name}>
      <header>
        <h3>{alert.name}</h3>
        <span className={`pill ${tone}`}>{stateLabel}</span>
        {alert.unsent > 0 && (
          <span className="pill warn">{`${formatNumber(alert.unsent)} waiting to be sent`}</span>
        )}
        <div className="actions last">
          <ActionButton onAction={sendTest}>Send a test</ActionButton>
          <button type="button" onClick={onEdit}>
            Edit
          </button>
          <button type="button" className="quiet" onClick={onRemove}>
            Remove
          </button>
        </div>
      </header>
      <p>{alert.title}</p>
      <p className="muted">
        To {alert.destination}
        {alert.last_sent_at && (
          <>
            {" · last sent "}
            <Time value={alert.last_sent_at} />
          </>
        )}
      </p>
      <div role="status">
        {alert.error && <Notice tone="warn">{alert.error}</Notice>}
        {testResult && <TestResult {...testResult} />}
      </div>
    </article>
  );
}

function listAlertDestinations({ destinations, types }: Schemas["DestinationList"]): string[] {
  const takesAlerts = (typeName: string) =>
    types.some((type) => type.name === typeName && type.takes_alerts);
  return destinations.filter(({ type }) => takesAlerts(type)).map(({ name }) => name);
}

function AlertList({ alerts, metrics }: Schemas["AlertList"]) {
  const destinationsQuery = useApi("/destinations", {}, { refetchInterval: POLL_INTERVAL_MS });
  const agentsQuery = useApi("/agents", { query: { limit: MAX_SUGGESTED_AGENTS } });
  // Each dialog keeps the alert as it was when it opened, for the server's conflict check.
  const [editing, setEditing] = useState<{ existing?: Alert } | null>(null);
  const [removing, setRemoving] = useState<Alert | null>(null);
  const destinationNames = destinationsQuery.data && listAlertDestinations(destinationsQuery.data);
  const removeAlert = ({ name, revision }: Alert) =>
    request("delete", "/alerts/{name}", { path: { name }, query: { revision } }).finally(
      refetchAlerts,
    );
  return (
    <div className="stack">
      <div className="stack tight">
        {alerts.map((alert) => (
          <AlertCard
            key={alert.name}
            alert={alert}
            onEdit={() => setEditing({ existing: alert })}
            onRemove={() => setRemoving(alert)}
          />
        ))}
        {!alerts.length && <p className="absent">No alert is set up.</p>}
      </div>
      <QueryView query={destinationsQuery}>
        {() =>
          destinationNames?.length ? (
            <div className="actions">
              <button type="button" className="primary" onClick={() => setEditing({})}>
                Add an alert
              </button>
            </div>
          ) : (
            <p>
              An alert needs a destination. First{" "}
              <Link to="/admin/destinations">add a Slack or webhook destination</Link>.
            </p>
          )
        }
      </QueryView>
      {editing && destinationNames && !agentsQuery.isPending && (
        <AlertDialog
          {...editing}
          agentIds={agentsQuery.data?.agents.map(({ id }) => id) ?? []}
          destinationNames={destinationNames}
          metricLabels={metrics}
          onClose={() => setEditing(null)}
        />
      )}
      {removing && (
        <ConfirmDialog
          title="Remove this alert?"
          confirmLabel="Remove alert"
          onConfirm={() => removeAlert(removing)}
          onClose={() => setRemoving(null)}
        >
          {`${removing.name} sends nothing more.`}
        </ConfirmDialog>
      )}
    </div>
  );
}

export default function AlertsPage() {
  const query = useApi("/alerts", {}, { refetchInterval: POLL_INTERVAL_MS });
  return (
    <Page name="alerts" title="Alerts">
      <AdminHeader currentTab="Alerts" />
      <SettingSection
        title="Alerts"
        description="Each sends one message when it fires, and one when it recovers."
      >
        <QueryView query={query}>{(list) => <AlertList {...list} />}</QueryView>
      </SettingSection>
    </Page>
  );
}
