// Where each value in the tools' arguments came from.

import { useState } from "react";
import type { Schemas } from "@/api/client";
import { ShowMore } from "@/components/Disclosure";
import { formatCount } from "@/lib/format";
import type { Outline } from "./outlineQuery";
import { SourceLink } from "./SourceLink";
import { type SelectionControls, useReturnTarget } from "./selection";

type Value = Schemas["Value"];

const MAX_EXPANDED_COUNT = 6;
const STATUS_LABELS = { computed: "Computed", unsourced: "No source", unknown: "Unknown" };

interface SourceProps {
  turn: Outline;
  controls: SelectionControls;
}

export function ArgumentSources({ values, ...props }: SourceProps & { values: Value[] }) {
  const [isInitiallyOpen] = useState(values.length <= MAX_EXPANDED_COUNT);
  const unsourced = values.filter((value) => value.status === "unsourced");
  const sorted = [...unsourced, ...values.filter((value) => value.status !== "unsourced")];
  return (
    <details className="folded argument-sources" open={isInitiallyOpen}>
      <summary>
        Sources of arguments{" "}
        <span className="tally">
          {formatCount(values.length, "value")}
          {unsourced.length > 0 && `, ${unsourced.length} with no source`}
        </span>
      </summary>
      <div className="stack tight">
        <ShowMore items={sorted} noun="values" initialCount={10}>
          {(value, index) => <ArgumentRow key={index} index={index} value={value} {...props} />}
        </ShowMore>
      </div>
    </details>
  );
}

function ArgumentRow({
  turn,
  controls,
  value,
  index,
}: SourceProps & { value: Value; index: number }) {
  const returnTarget = `${turn.id} argument ${index}`;
  return (
    <div className="argument-source" data-status={value.status} ref={useReturnTarget(returnTarget)}>
      <code dir="auto">{value.text}</code>
      <span className="muted">{`${value.tool} · ${value.path || "input"}`}</span>
      {value.status !== "found" && (
        <span className="status">
          {STATUS_LABELS[value.status]}
          {value.formula && `: ${value.formula}`}
        </span>
      )}
      {value.from[0] && (
        <SourceLink
          turn={turn}
          source={value.from[0]}
          onFollow={(source) => controls.followSource(source, returnTarget)}
        />
      )}
    </div>
  );
}
