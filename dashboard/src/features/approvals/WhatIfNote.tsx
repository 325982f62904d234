// Labels that distinguish the tool calls of a what-if run from a customer's.

import { Icon } from "@/components/Icon";

export function WhatIfNote() {
  return (
    <p className="what-if">
      <span className="pill busy">
        <Icon name="fork" />
        What-if run
      </span>
      <span>No customer is waiting for this call. If you approve, the tool runs for real.</span>
    </p>
  );
}

export function RecordingPill() {
  return (
    <span
      className="pill plain"
      title="The tool did not run. This is the result that it gave in the original turn."
    >
      From the recording
    </span>
  );
}

export function RealRunPill() {
  return <span className="pill bad">Not guarded: ran for real</span>;
}
