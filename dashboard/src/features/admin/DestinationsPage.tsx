import { useState } from "react";
import { request, type Schemas } from "@/api/client";
import { POLL_INTERVAL_MS, useApi } from "@/api/queries";
import { usePageQuery } from "@/app/location";
import { canManage } from "@/app/session";
import { ActionButton } from "@/components/Buttons";
import { ConfirmDialog } from "@/components/Dialog";
import { QueryView } from "@/components/Feedback";
import { AdminHeader, Page, SettingSection } from "@/components/Page";
import { formatNumber } from "@/lib/format";
import { DeliveryList, reloadDeliveries } from "./DeliveryList";
import { DestinationDialog, refetchDestinations } from "./DestinationDialog";
import { TestResult } from "./TestResult";

type Destination = Schemas["DestinationView"];

const MAX_FAILURE_COUNT = 1000;

interface DestinationCardProps {
  destination: Destination;
  typeTitle?: string;
  onEdit: () => void;
  onRemove: () => void;
}

function DestinationCard({ destination, typeTitle, onEdit, onRemove }: DestinationCardProps) {
  const {
    name,
    url,
    header_names: headerNames = [],
    failed_deliveries: failureCount = 0,
  } = destination;
  const [, updateQuery] = usePageQuery();
  const [testResult, setTestResult] = useState<Schemas["Trial"]>();

  async function testDestination() {
    setTestResult(undefined);
    setTestResult(await request("post", "/destinations/{name}/test", { path: { name } }));
  }

  function showFailures() {
    updateQuery({ status: "failed", destination: name });
    document.getElementById("deliveries")?.scrollIntoView({ block: "nearest" });
  }

  return (
    <article className="panel card" aria-label={name}>
      <header>
        <h3>{name}</h3>
        <span className="pill plain">{typeTitle}</span>
        {destination.scheduled && <span className="pill busy">Scheduled</span>}
        {failureCount > 0 && (
          <button type="button" className="link" onClick={showFailures}>
            <span className="pill bad">{`${formatNumber(failureCount)}${failureCount < MAX_FAILURE_COUNT ? "" : "+"} failed`}</span>
          </button>
        )}
        {canManage() && (
          <div className="actions last">
            <ActionButton onAction={testDestination}>Test</ActionButton>
            <button type="button" onClick={onEdit}>
              Edit
            </button>
            <button type="button" className="quiet" onClick={onRemove}>
              Remove
            </button>
          </div>
        )}
      </header>
      {url && (
        <p className="muted">
          {headerNames.length ? `${url} · with ${headerNames.join(", ")}` : url}
        </p>
      )}
      <div role="status">{testResult && <TestResult {...testResult} />}</div>
    </article>
  );
}

function DestinationList({ destinations, types }: Schemas["DestinationList"]) {
  // Each dialog keeps the destination as it was when it opened, for the server's conflict check.
  const [editing, setEditing] = useState<{ existing?: Destination } | null>(null);
  const [removing, setRemoving] = useState<Destination | null>(null);
  const removeDestination = ({ name, revision }: Destination) =>
    request("delete", "/destinations/{name}", { path: { name }, query: { revision } }).finally(
      refetchDestinations,
    );
  return (
    <div className="stack">
      <div className="stack tight">
        {destinations.map((destination) => (
          <DestinationCard
            key={destination.name}
            destination={destination}
            typeTitle={types.find(({ name }) => name === destination.type)?.title}
            onEdit={() => setEditing({ existing: destination })}
            onRemove={() => setRemoving(destination)}
          />
        ))}
        {!destinations.length && (
          <p className="absent">
            {canManage()
              ? "No destination is set up."
              : "There are none yet. An owner or admin can add one."}
          </p>
        )}
      </div>
      {canManage() && (
        <div className="actions">
          <button type="button" className="primary" onClick={() => setEditing({})}>
            Add a destination
          </button>
        </div>
      )}
      {editing && <DestinationDialog {...editing} types={types} onClose={() => setEditing(null)} />}
      {removing && (
        <ConfirmDialog
          title="Remove this destination?"
          confirmLabel="Remove destination"
          onConfirm={() => removeDestination(removing)}
          onClose={() => setRemoving(null)}
        >
          {`Nothing more is sent to ${removing.name}. What it has received stays there.`}
        </ConfirmDialog>
      )}
    </div>
  );
}

export default function DestinationsPage() {
  const query = useApi("/destinations", {}, { refetchInterval: POLL_INTERVAL_MS });
  const deliveriesDescription = (
    <>
      Of the last seven days.{" "}
      <ActionButton
        className="link"
        onAction={() => Promise.all([reloadDeliveries(), refetchDestinations()])}
      >
        Refresh
      </ActionButton>
    </>
  );
  return (
    <Page name="destinations" title="Destinations">
      <AdminHeader currentTab="Destinations" />
      <SettingSection
        title="Push to"
        description="Traces go there with their secrets removed, when someone pushes or on a schedule. Alerts go to Slack or a webhook."
      >
        <QueryView query={query}>{(list) => <DestinationList {...list} />}</QueryView>
      </SettingSection>
      <SettingSection title="Deliveries" description={deliveriesDescription}>
        <DeliveryList destinationNames={query.data?.destinations.map(({ name }) => name) ?? []} />
      </SettingSection>
    </Page>
  );
}
