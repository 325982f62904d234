import { useState } from "react";
import { request, type Schemas } from "@/api/client";
import { POLL_INTERVAL_MS, refetchQueries, usePagedApi } from "@/api/queries";
import { session } from "@/app/session";
import { ActionButton } from "@/components/Buttons";
import { ConfirmDialog } from "@/components/Dialog";
import { Empty, Notice } from "@/components/Feedback";
import { Field, Form, getText, Options, SubmitButton } from "@/components/Form";
import { AdminHeader, Page, SettingSection } from "@/components/Page";
import { Labelled, Payload } from "@/components/Payload";
import { type Column, PagedList, Table } from "@/components/Table";
import { showToast } from "@/components/Toasts";
import { Time } from "@/components/Values";
import { formatLabel } from "@/lib/format";

type ApiKey = Schemas["ApiKey"];

const ROLE_DESCRIPTIONS: Record<ApiKey["role"], string> = {
  agent: "sends traces",
  member: "reads transcripts",
  supervisor: "reads transcripts",
  developer: "debugs and approves",
  admin: "also manages",
  owner: "also creates owners",
};
const LAST_OWNER_WARNING =
  " It is this tenant's last owner key, and an admin cannot make another. Unless an owner uses single sign-on, you will need “turnlog keys create” on the server to get one. To be safe, make a new owner key first.";

const canManageRole = (role: string) => role !== "owner" || session.get()?.role === "owner";

function isSessionKey(key: ApiKey): boolean {
  const current = session.get();
  return key.role === current?.role && current.credential.endsWith(key.ends_with);
}

/** Queries the server, because the list on the page may be only the first page. */
async function isLastOwnerKey(key: ApiKey): Promise<boolean> {
  if (key.role !== "owner") return false;
  let cursor: string | null = null;
  do {
    const page: Schemas["KeyPage"] = await request("get", "/keys", { query: { cursor } });
    if (page.keys.some(({ id, role }) => role === "owner" && id !== key.id)) return false;
    cursor = page.next_cursor;
  } while (cursor);
  return true;
}

function RevokeButton({ apiKey }: { apiKey: ApiKey }) {
  const [confirmation, setConfirmation] = useState<{ isLastOwner: boolean } | null>(null);
  const name = apiKey.name ?? apiKey.id;
  async function revokeKey() {
    await request("delete", "/keys/{id}", { path: { id: apiKey.id } });
    showToast(`${name} was revoked.`);
    await refetchQueries();
  }
  return (
    <>
      <ActionButton
        className="quiet"
        aria-label={`Revoke ${name}`}
        onAction={async () => setConfirmation({ isLastOwner: await isLastOwnerKey(apiKey) })}
      >
        Revoke
      </ActionButton>
      {confirmation && (
        <ConfirmDialog
          title={confirmation.isLastOwner ? "Revoke the last owner key?" : "Revoke this key?"}
          confirmLabel="Revoke key"
          onConfirm={revokeKey}
          onClose={() => setConfirmation(null)}
        >
          {isSessionKey(apiKey)
            ? "You are signed in with this key, so you will be signed out."
            : `Whoever uses ${name} loses access.`}
          {confirmation.isLastOwner && LAST_OWNER_WARNING}
        </ConfirmDialog>
      )}
    </>
  );
}

const COLUMNS: Column<ApiKey>[] = [
  {
    heading: "Key",
    className: "main",
    render: (key) => (
      <>
        <div className="line">
          {key.name ?? "Unnamed"}
          {isSessionKey(key) && <span className="pill plain">Yours</span>}
        </div>
        <p className="preview">{`tlk_…${key.ends_with} · ${key.id}`}</p>
      </>
    ),
  },
  { heading: "Role", render: (key) => formatLabel(key.role) },
  {
    heading: "Created",
    className: "figure optional",
    render: (key) => <Time value={key.created_at} />,
  },
  {
    heading: "Actions",
    isHeadingHidden: true,
    className: "figure",
    render: (key) => canManageRole(key.role) && <RevokeButton apiKey={key} />,
  },
];

function NewKeyForm() {
  const [secret, setSecret] = useState<string>();
  async function createKey(values: FormData, form: HTMLFormElement) {
    const body = {
      role: getText(values, "role") as ApiKey["role"],
      name: getText(values, "keyName") || null,
    };
    setSecret((await request("post", "/keys", { body })).key);
    form.keyName.value = "";
    await refetchQueries();
  }
  const roles = Object.entries(ROLE_DESCRIPTIONS).filter(([role]) => canManageRole(role));
  return (
    <div className="stack">
      <Form className="inline" onSubmit={createKey}>
        <Field label="Name" name="keyName" maxLength={100} placeholder="Who or what will use it" />
        <Field label="Role" name="role" as="select">
          <Options
            options={roles.map(([role, description]) => [
              role,
              `${formatLabel(role)}: ${description}`,
            ])}
          />
        </Field>
        <SubmitButton>Create key</SubmitButton>
      </Form>
      {secret && (
        <Notice tone="good">
          <Labelled title="Copy the key now. It is not shown again.">
            <Payload value={secret} />
          </Labelled>
        </Notice>
      )}
    </div>
  );
}

export default function KeysPage() {
  const query = usePagedApi("/keys", {}, { refetchInterval: POLL_INTERVAL_MS });
  return (
    <Page name="keys" title="Keys">
      <AdminHeader currentTab="Keys" />
      <SettingSection title="New key" description="The key alone decides what its holder may do.">
        <NewKeyForm />
      </SettingSection>
      <SettingSection
        title="Keys in use"
        description="On AWS, a revoked key can work for up to a minute more."
      >
        <PagedList query={query} getItems={(page) => page.keys} empty={<Empty title="No keys" />}>
          {(keys) => <Table columns={COLUMNS} items={keys} getKey={(key) => key.id} />}
        </PagedList>
      </SettingSection>
    </Page>
  );
}
