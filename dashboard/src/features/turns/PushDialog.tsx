// Pushes a conversation to a destination, and shows the delivery's progress.

import { useState } from "react";
import { Link } from "react-router";
import { request, type Schemas } from "@/api/client";
import { POLL_INTERVAL_MS, useApi } from "@/api/queries";
import { canManage } from "@/app/session";
import { Dialog } from "@/components/Dialog";
import { Loading, Notice, QueryView } from "@/components/Feedback";
import { Field, Form, getText, Options, SubmitButton } from "@/components/Form";
import { formatCount } from "@/lib/format";

const DESTINATIONS_PATH = "/admin/destinations";
const SENDING_POLL_INTERVAL_MS = 300;
const RETRYING_POLL_INTERVAL_MS = 2000;

interface PushTarget {
  agentId: string;
  conversationId: string;
}

function DeliveryStatus({ delivery }: { delivery: Schemas["Delivery"] }) {
  const { status, error, destination, turns_sent: turnCount = 0 } = delivery;
  if (status === "failed") return <Notice tone="bad">The push failed: {error}</Notice>;
  if (status === "delivered") {
    return (
      <Notice tone={error ? "warn" : "good"}>
        Delivered {formatCount(turnCount, "turn")} to {destination}. {error}
      </Notice>
    );
  }
  if (!error) return <Loading label="Sending…" />;
  return <Notice tone="warn">{error} Retries continue after you close this dialog.</Notice>;
}

function PushForm({ target, options }: { target: PushTarget; options: [string, string][] }) {
  const [created, setCreated] = useState<Schemas["DeliveryAnswer"]>();
  const { data } = useApi(
    "/deliveries/{id}",
    { path: { id: created?.delivery.id ?? "" } },
    {
      enabled: Boolean(created),
      initialData: created,
      refetchInterval: ({ state }) =>
        state.data?.delivery.status === "pending" &&
        (state.data.delivery.error || state.error
          ? RETRYING_POLL_INTERVAL_MS
          : SENDING_POLL_INTERVAL_MS),
    },
  );
  const isPending = data?.delivery.status === "pending";
  async function pushConversation(values: FormData) {
    if (isPending) return;
    const body = { destination: getText(values, "destination") };
    const url = "/agents/{agentId}/conversations/{conversationId}/execution-trace/push";
    setCreated(await request("post", url, { path: target, body }));
  }
  return (
    <Form className="stack" onSubmit={pushConversation}>
      <Field
        label="Destination"
        name="destination"
        as="select"
        hint="Every turn is sent, with secrets removed."
      >
        <Options options={options} />
      </Field>
      <div role="status">{data && <DeliveryStatus delivery={data.delivery} />}</div>
      <div className="actions end">
        <Link to={DESTINATIONS_PATH}>All deliveries</Link>
        <SubmitButton {...(isPending && { "aria-busy": true })}>Push</SubmitButton>
      </div>
    </Form>
  );
}

export function PushDialog({ onClose, ...target }: PushTarget & { onClose: () => void }) {
  const query = useApi("/destinations", {}, { refetchInterval: POLL_INTERVAL_MS, gcTime: 0 });
  return (
    <Dialog title="Push this conversation" onClose={onClose}>
      <QueryView query={query}>
        {({ destinations, types }) => {
          const options = destinations
            .filter(({ type }) => types.find(({ name }) => name === type)?.takes_turns)
            .map(({ name, type }): [string, string] => [name, `${name} (${type})`]);
          if (options.length) return <PushForm target={target} options={options} />;
          return (
            <p>
              No destination is configured.{" "}
              {canManage() ? (
                <Link to={DESTINATIONS_PATH}>Add a destination</Link>
              ) : (
                "An owner or admin can add a destination"
              )}
              : an OTLP back end, a webhook or the archive.
            </p>
          );
        }}
      </QueryView>
    </Dialog>
  );
}
