// The frame of a page: its document title, header and tabs.

import { type ReactNode, useEffect, useLayoutEffect, useState } from "react";
import { Link, useLocation, useNavigationType } from "react-router";
import { buildAgentPath } from "@/app/links";
import { canDebug, canManage } from "@/app/session";
import { Notice } from "./Feedback";

type LinkSpec = readonly [label: string, path: string];

/** The root of each page. `name` selects its `.page-NAME` styles. */
export function Page({
  name,
  title,
  children,
}: {
  name: string;
  title: string;
  children: ReactNode;
}) {
  const [notice] = useState<string | undefined>(useLocation().state?.notice);
  const [isNewEntry] = useState(useNavigationType() !== "POP");
  useEffect(() => {
    document.title = `${title} · turnlog`;
  }, [title]);
  useLayoutEffect(() => {
    if (isNewEntry && scrollY) scrollTo(0, 0);
    const main = document.getElementById("main");
    if (!main?.contains(document.activeElement)) main?.focus({ preventScroll: true });
  }, [isNewEntry]);
  return (
    <div className={`page page-${name}`}>
      {notice && <Notice tone="info">{notice}</Notice>}
      {children}
    </div>
  );
}

interface PageHeaderProps {
  title: string;
  breadcrumbs?: LinkSpec[];
  /** Follows the title. */
  badge?: ReactNode;
  actions?: ReactNode;
  tabs?: LinkSpec[];
  currentTab?: string;
  /** Follows the tabs. */
  details?: ReactNode;
}

export function PageHeader({
  title,
  breadcrumbs = [],
  badge,
  actions,
  tabs = [],
  currentTab,
  details,
}: PageHeaderProps) {
  const renderLink = ([label, path]: LinkSpec) => (
    <Link key={path} to={path} aria-current={label === currentTab ? "page" : undefined}>
      {label}
    </Link>
  );
  return (
    <header className="page-header">
      <div className="title">
        {breadcrumbs.length > 0 && (
          <nav className="crumbs" aria-label="Breadcrumbs">
            {breadcrumbs.map(renderLink)}
          </nav>
        )}
        <h1 title={title}>{title}</h1>
        {badge}
      </div>
      {actions && <div className="actions">{actions}</div>}
      {(tabs.length > 1 || details) && (
        <div className="subheader">
          {tabs.length > 1 && (
            <nav className="tabs" aria-label="Views">
              {tabs.map(renderLink)}
            </nav>
          )}
          {details}
        </div>
      )}
    </header>
  );
}

const AGENT_TABS = {
  Overview: "/overview",
  Conversations: "",
  Search: "/search",
  Evaluators: "/evals",
  Replays: "/replay",
  Settings: "/configure",
};

export function AgentHeader({
  agentId,
  currentTab,
}: {
  agentId: string;
  currentTab: keyof typeof AGENT_TABS;
}) {
  const tabs = Object.entries(AGENT_TABS).map(
    ([label, subpath]): LinkSpec => [label, buildAgentPath(agentId, subpath)],
  );
  return (
    <PageHeader
      title={agentId}
      breadcrumbs={[["Agents", "/"]]}
      tabs={canDebug() ? tabs : []}
      currentTab={currentTab}
    />
  );
}

const ADMIN_TABS = {
  Keys: "/admin/keys",
  Guardrails: "/admin/guardrails",
  Destinations: "/admin/destinations",
  Alerts: "/admin/alerts",
  "Audit log": "/admin/audit",
};

export function AdminHeader({ currentTab }: { currentTab: keyof typeof ADMIN_TABS }) {
  if (!canManage()) return <PageHeader title={currentTab} />;
  return <PageHeader title="Admin" tabs={Object.entries(ADMIN_TABS)} currentTab={currentTab} />;
}

/** A section of a settings page: its description on the left, and its controls on the right. */
export function SettingSection({
  title,
  description,
  children,
}: {
  title: string;
  description: ReactNode;
  children: ReactNode;
}) {
  return (
    <section className="setting" aria-label={title}>
      <div>
        <h2>{title}</h2>
        <p>{description}</p>
      </div>
      <div>{children}</div>
    </section>
  );
}
