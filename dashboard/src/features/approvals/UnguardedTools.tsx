// The tools that a what-if run would run for real.

import { useState } from "react";
import type { Schemas } from "@/api/client";
import { ApiError } from "@/api/errors";
import { ActionButton } from "@/components/Buttons";
import { Notice } from "@/components/Feedback";
import { MarkSafeDialog } from "./MarkSafeDialog";
import { updateToolRule } from "./toolRules";

export type UnguardedTool = Schemas["UnguardedTool"];

const REASONS: Record<UnguardedTool["reason"], string> = {
  unguarded: "It is not a recorder tool step, and has no @recorder.guarded.",
  no_trace_context: "It was called without trace context, where its guard has no effect.",
  unknown: "Unknown: no stored call shows whether it is guarded.",
};

/** Returns the tools for which `error` demands consent, or undefined for any other error. */
export function getUnguardedTools(error: unknown): UnguardedTool[] | undefined {
  if (error instanceof ApiError) return error.body?.unguarded_tools as UnguardedTool[] | undefined;
}

// The pill replaces the focused button, and the focus must stay inside the dialog.
const focusElement = (element: HTMLElement | null) => element?.focus();

export function UnguardedTools({ agentId, tools }: { agentId: string; tools: UnguardedTool[] }) {
  const [confirmingTool, setConfirmingTool] = useState<string | null>(null);
  const [safeTools, setSafeTools] = useState<string[]>([]);
  async function markSafe(tool: string) {
    await updateToolRule(agentId, tool, { safe_in_what_if: true });
    setSafeTools((previous) => [...previous, tool]);
  }
  return (
    <>
      <Notice tone="warn">
        <p>If the agent calls these tools, they may run for real.</p>
        <ul className="unguarded">
          {tools.map(({ tool, reason }) => (
            <li key={tool}>
              <code>{tool}</code>
              <span className="muted">{REASONS[reason]}</span>
              {safeTools.includes(tool) && tool !== confirmingTool ? (
                <span className="pill good" tabIndex={-1} ref={focusElement}>
                  Marked as safe
                </span>
              ) : (
                <ActionButton
                  className="link"
                  aria-label={`Mark as safe: always run for real: ${tool}`}
                  onAction={() => setConfirmingTool(tool)}
                >
                  Mark as safe: always run for real
                </ActionButton>
              )}
            </li>
          ))}
        </ul>
      </Notice>
      {confirmingTool !== null && (
        <MarkSafeDialog
          tool={confirmingTool}
          onConfirm={() => markSafe(confirmingTool)}
          onClose={() => setConfirmingTool(null)}
        />
      )}
    </>
  );
}
