// A tool's arguments or result. Long JSON is a tree, and text inside it keeps its line breaks.

import { formatCount } from "@/lib/format";
import { containsText, toDisplayText } from "@/lib/text";
import { CopyButton } from "./Buttons";
import { Disclosure, ShowMore } from "./Disclosure";
import { Highlighted, Payload, type PayloadProps } from "./Payload";

const MIN_TREE_LENGTH = 300;
const MAX_INLINE_LENGTH = 80;
const MAX_OPEN_LENGTH = 600;
const INITIAL_ENTRY_COUNT = 30;

/** An integer beyond 53 bits is an object with no prototype, and is not a container. */
function isContainer(value: unknown): value is object {
  return typeof value === "object" && value !== null && Object.getPrototypeOf(value) !== null;
}

export function JsonTree(props: PayloadProps) {
  const text = isContainer(props.value) ? toDisplayText(props.value) : "";
  if (text.length < MIN_TREE_LENGTH && !/\\[n"]|.{80}/.test(text)) return <Payload {...props} />;
  return (
    <div className="payload code tree">
      <Branch {...props} />
      <CopyButton label="Copy" getText={() => text} />
    </div>
  );
}

function Branch(props: PayloadProps) {
  const entries = Object.entries(props.value as object);
  const matchIndex = props.highlight
    ? entries.findIndex(([, value]) => containsText(JSON.stringify(value), props.highlight))
    : -1;
  return (
    <div>
      <ShowMore
        items={entries}
        noun="entries"
        initialCount={Math.max(INITIAL_ENTRY_COUNT, matchIndex + 1)}
      >
        {([name, value]) => (
          <Entry key={name} {...props} name={name} value={value} siblingCount={entries.length} />
        )}
      </ShowMore>
    </div>
  );
}

function Entry({
  name,
  siblingCount,
  ...props
}: PayloadProps & { name: string; siblingCount: number }) {
  const { value, highlight } = props;
  const json = JSON.stringify(value);
  const key = (
    <span className="key">
      <Highlighted text={name} />:{" "}
    </span>
  );
  const isInline = json.length <= MAX_INLINE_LENGTH && !/\\[n"]/.test(json);
  if (isInline || !isContainer(value)) {
    return (
      <div className="leaf">
        {key}
        {isInline ? <Highlighted text={json} highlight={highlight} /> : <Payload {...props} />}
      </div>
    );
  }
  const summary = (
    <>
      {key}
      {formatCount(Object.keys(value).length, Array.isArray(value) ? "item" : "field")}
      <span className="glimpse">{json.slice(0, MAX_INLINE_LENGTH)}</span>
    </>
  );
  const isSmall = siblingCount === 1 || (siblingCount < 6 && json.length < MAX_OPEN_LENGTH);
  return (
    <Disclosure summary={summary} open={isSmall || containsText(json, highlight)}>
      <Branch {...props} />
    </Disclosure>
  );
}
