// The rows of a comparison: the original's value, the fork's, and the change.

import { type ReactNode, useMemo } from "react";
import type { Schemas } from "@/api/client";
import { ShowMore } from "@/components/Disclosure";
import { Payload } from "@/components/Payload";
import { StatusPill } from "@/components/Values";
import { formatScore } from "@/lib/format";
import { getChunkKey, getDocumentName } from "@/lib/turns";
import { RecordingPill } from "../approvals/WhatIfNote";
import { DiffText } from "./DiffText";
import { diffTexts, type TextDiff } from "./diffTexts";
import {
  getCallKeys,
  getChunkKeys,
  hasRun,
  type ItemKeys,
  type Match,
  matchItems,
  toCanonicalJson,
} from "./matchItems";

const INPUT_PREVIEW_LENGTH = 80;

type Side = keyof TextDiff;
type Pair<T> = Record<Side, T>;

export function Row({
  name,
  before,
  after,
  change,
}: Pair<ReactNode> & { name: string; change: ReactNode }) {
  return (
    <tr>
      <th scope="row">{name}</th>
      <td>{before}</td>
      <td>{after}</td>
      <td>{change}</td>
    </tr>
  );
}

export function ChangePill({ isSame }: { isSame: boolean }) {
  return isSame ? <span className="muted">Same</span> : <span className="pill busy">Changed</span>;
}

function TextSide({ side, ...texts }: Pair<string | null> & { side: Side }) {
  const diff = useMemo(() => diffTexts(texts.before, texts.after), [texts.before, texts.after]);
  if (!diff) return <Payload value={texts[side]} isProse />;
  return <DiffText segments={diff[side]} side={side} />;
}

export function TextRow({ name, ...texts }: Pair<string | null> & { name: string }) {
  return (
    <Row
      name={name}
      before={<TextSide side="before" {...texts} />}
      after={<TextSide side="after" {...texts} />}
      change={<ChangePill isSame={texts.before === texts.after} />}
    />
  );
}

interface ListSpec<T> {
  name: string;
  getKeys: (item: T) => ItemKeys;
  renderTitle: (item: T) => ReactNode;
  /** The item's outcome as text, which is shown if only that differs. */
  getDetail: (item: T) => string;
}

export const CHUNK_LIST: ListSpec<Schemas["Retrieval"]> = {
  name: "Chunks",
  getKeys: getChunkKeys,
  renderTitle: (hit) => (
    <>
      {getDocumentName(hit)}
      {getChunkKey(hit) != null && ` chunk ${getChunkKey(hit)}`}
      {hit.score != null && ` · ${formatScore(hit.score)}`}
    </>
  ),
  getDetail: (hit) => hit.contentPreview ?? "",
};

export const CALL_LIST: ListSpec<Schemas["ToolCall"]> = {
  name: "Tools",
  getKeys: getCallKeys,
  renderTitle: (call) => (
    <>
      {`${call.tool} ${JSON.stringify(call.input ?? {}).slice(0, INPUT_PREVIEW_LENGTH)} `}
      {call.status !== "ok" && <StatusPill status={call.status} />}
      {call.from_recording && <RecordingPill />}
    </>
  ),
  getDetail: (call) => {
    if (!hasRun(call)) return "";
    const result = call.error ?? call.output;
    return typeof result === "string" ? result : toCanonicalJson(result, 1);
  },
};

function ListItem<T>({ spec, match, side }: { spec: ListSpec<T>; match: Match<T>; side: Side }) {
  const { item, counterpart, isEqual } = match;
  if (isEqual) return <p>{spec.renderTitle(item)}</p>;
  const Mark = side === "before" ? "del" : "ins";
  const details = counterpart ? [item, counterpart].map(spec.getDetail) : [];
  const [before, after] = side === "before" ? details : details.toReversed();
  return (
    <div>
      <p>
        <Mark>{spec.renderTitle(item)}</Mark>
      </p>
      {details[0] && (
        <div className="compared-detail">
          <TextSide side={side} before={before} after={after} />
        </div>
      )}
    </div>
  );
}

export function ListRow<T>({ spec, before, after }: Pair<T[]> & { spec: ListSpec<T> }) {
  const matches = useMemo(() => matchItems(before, after, spec.getKeys), [before, after, spec]);
  if (!before.length && !after.length) return null;
  const renderSide = (side: Side) =>
    matches[side].length ? (
      <ShowMore items={matches[side]} noun={spec.name.toLowerCase()} initialCount={8}>
        {(match, index) => <ListItem key={index} spec={spec} match={match} side={side} />}
      </ShowMore>
    ) : (
      "None"
    );
  return (
    <Row
      name={spec.name}
      before={renderSide("before")}
      after={renderSide("after")}
      change={<ChangePill isSame={matches.isSame} />}
    />
  );
}
