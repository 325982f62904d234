import type { Schemas } from "@/api/client";
import { Notice } from "@/components/Feedback";

/** The outcome of a test message to a destination. */
export function TestResult({ ok, detail }: Schemas["Trial"]) {
  return (
    <Notice
      tone={ok ? "good" : "bad"}
    >{`${ok ? "It works." : "The test failed."} ${detail}`}</Notice>
  );
}
