import { useState } from "react";
import { request, type Schemas } from "@/api/client";
import { queryClient } from "@/api/queries";
import { Dialog } from "@/components/Dialog";
import { Field, Form, getText, Options, SubmitButton } from "@/components/Form";
import { Labelled, Payload } from "@/components/Payload";
import { showToast } from "@/components/Toasts";

export const refetchDestinations = () =>
  queryClient.invalidateQueries({ queryKey: ["/destinations"] });

function parseHeaders(text: string): Record<string, string> {
  const lines = text.split("\n").filter((line) => line.trim());
  return Object.fromEntries(
    lines.map((line) => {
      const colonIndex = line.indexOf(":");
      if (colonIndex < 0) throw new Error("headers: write each as Name: value.");
      return [line.slice(0, colonIndex).trim(), line.slice(colonIndex + 1).trim()];
    }),
  );
}

interface DestinationDialogProps {
  /** The destination as it was when the dialog opened. Absent for a new one. */
  existing?: Schemas["DestinationView"];
  types: Schemas["TypeView"][];
  onClose: () => void;
}

export function DestinationDialog({ existing, types, onClose }: DestinationDialogProps) {
  const [typeName, setTypeName] = useState(existing?.type);
  const [saved, setSaved] = useState<Schemas["SavedDestination"]>();
  const type = types.find(({ name }) => name === typeName) ?? types[0];
  const savedHeaderNames = existing?.header_names ?? [];

  async function saveDestination(values: FormData) {
    const headerText = getText(values, "headers");
    const headers = headerText || values.has("drop") ? parseHeaders(headerText) : undefined;
    const body = {
      type: type.name,
      scheduled: type.takes_turns && values.has("scheduled"),
      ...(type.has_address && { url: String(values.get("url")), headers }),
      // The server keeps what others changed since `existing`, and rejects a conflicting change.
      ...(existing ? { based_on: existing } : { create_only: true }),
    } as Schemas["DestinationRequest"];
    const path = { name: getText(values, "destination") };
    const response = await request("put", "/destinations/{name}", { path, body }).finally(
      refetchDestinations,
    );
    if (response.webhook_secret) return setSaved(response);
    showToast("Saved.");
    onClose();
  }

  if (saved) {
    return (
      <Dialog key="saved" title={`${saved.destination.name} is saved`} onClose={onClose}>
        <Labelled title="Signing secret, shown only now">
          <Payload value={saved.webhook_secret} />
        </Labelled>
      </Dialog>
    );
  }
  const savedHeadersHint = savedHeaderNames.length
    ? ` Left empty, ${savedHeaderNames.join(", ")} is kept unless the host changes.`
    : "";
  return (
    <Dialog title={existing ? "Edit destination" : "Add a destination"} onClose={onClose}>
      <Form className="stack" onSubmit={saveDestination}>
        <Field
          label="Name"
          name="destination"
          defaultValue={existing?.name}
          placeholder="phoenix"
          required
          readOnly={Boolean(existing)}
          data-autofocus={existing ? undefined : true}
        />
        <Field
          label="Type"
          name="type"
          as="select"
          hint={type.hint}
          value={type.name}
          onChange={(event) => setTypeName(event.target.value)}
        >
          <Options options={types.map(({ name, title }) => [name, title])} />
        </Field>
        <div className="stack" hidden={!type.has_address}>
          <Field
            label="URL"
            name="url"
            defaultValue={existing?.url ?? ""}
            placeholder={
              type.takes_turns
                ? "https://otlp.example.com/v1/traces"
                : "https://hooks.slack.com/services/…"
            }
          />
          <Field
            label="Headers"
            name="headers"
            as="textarea"
            className="mono"
            rows={2}
            placeholder="Authorization: Bearer …"
            hint={`One per line. Values are encrypted and never shown again.${savedHeadersHint}`}
          />
          {savedHeaderNames.length > 0 && (
            <Field label="Remove the saved headers" name="drop" type="checkbox" />
          )}
        </div>
        <div hidden={!type.takes_turns}>
          <Field
            label="Push on a schedule"
            name="scheduled"
            type="checkbox"
            defaultChecked={existing?.scheduled}
            hint="Send each turn once it is idle."
          />
        </div>
        <div className="actions end">
          <SubmitButton>Save destination</SubmitButton>
        </div>
      </Form>
    </Dialog>
  );
}
