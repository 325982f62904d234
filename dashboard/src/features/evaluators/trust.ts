// Turns an agreement into advice on how far to rely on an evaluator.

import type { Schemas } from "@/api/client";

// With fewer labels, the AUROC of another sample could fall in another level.
const MIN_RELIABLE_LABEL_COUNT = 50;

interface TrustLevel {
  minAuroc: number;
  label: string;
  tone: "good" | "warn" | "bad" | "plain";
  advice: string;
}

const TRUST_LEVELS: TrustLevel[] = [
  {
    minAuroc: 0.9,
    label: "Strong",
    tone: "good",
    advice: "Suitable for alerts and for comparing releases.",
  },
  {
    minAuroc: 0.75,
    label: "Good",
    tone: "good",
    advice: "Use it to find failures and to follow trends. Expect some wrong scores.",
  },
  {
    minAuroc: 0.6,
    label: "Weak",
    tone: "warn",
    advice: "Use it only to order a review. Do not rely on a single score.",
  },
  {
    minAuroc: 0,
    label: "Unreliable",
    tone: "bad",
    advice: "Its scores do not predict the labels. Do not use them as a measure of correctness.",
  },
];

export function getTrustLevel({ auroc, label_count }: Schemas["Agreement"]) {
  const level = TRUST_LEVELS.find(({ minAuroc }) => auroc >= minAuroc) as TrustLevel;
  if (label_count >= MIN_RELIABLE_LABEL_COUNT) return level;
  return {
    label: `${level.label}, provisional`,
    tone: level.tone === "good" ? "plain" : level.tone,
    advice: `These figures can change a lot. Collect at least ${MIN_RELIABLE_LABEL_COUNT} labels before you rely on them.`,
  };
}
