import type { Schemas } from "@/api/client";
import { usePagedApi } from "@/api/queries";
import { Empty } from "@/components/Feedback";
import { AdminHeader, Page } from "@/components/Page";
import { type Column, PagedList, Table } from "@/components/Table";
import { formatTimestamp } from "@/lib/format";

const COLUMNS: Column<Schemas["AuditEntry"]>[] = [
  {
    heading: "Time",
    className: "unbroken",
    render: (entry) => <time dateTime={entry.at}>{formatTimestamp(entry.at)}</time>,
  },
  { heading: "Action", className: "unbroken", render: (entry) => <code>{entry.action}</code> },
  {
    heading: "Subject",
    className: "main wraps",
    render: (entry) => (
      <>
        <p>
          {entry.subject_name && `${entry.subject_name} `}
          <span className={entry.subject_name ? "hint" : undefined}>{entry.subject}</span>
        </p>
        {Object.entries(entry.details).map(([name, value]) => (
          <p key={name} className="hint">{`${name}: ${value}`}</p>
        ))}
      </>
    ),
  },
  {
    heading: "Actor",
    className: "unbroken",
    render: (entry) => (
      <>
        {entry.actor_name ?? entry.actor}
        <p className="preview">
          {[entry.role, entry.actor_name && entry.actor].filter(Boolean).join(" · ")}
        </p>
      </>
    ),
  },
];

export default function AuditPage() {
  const query = usePagedApi("/audit");
  const empty = (
    <Empty title="Nothing yet">
      Changes to keys and settings, decisions, forks and deletions are listed here.
    </Empty>
  );
  return (
    <Page name="audit" title="Audit log">
      <AdminHeader currentTab="Audit log" />
      <PagedList query={query} getItems={(page) => page.entries} empty={empty}>
        {(entries) => <Table columns={COLUMNS} items={entries} getKey={(_, index) => index} />}
      </PagedList>
    </Page>
  );
}
