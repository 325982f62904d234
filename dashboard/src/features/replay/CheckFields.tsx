import { type ChangeEvent, useState } from "react";
import { useApi } from "@/api/queries";
import { Field } from "@/components/Form";
import {
  type CheckInputs,
  type Checks,
  formatCheckInput,
  getMinScores,
  MIN_SCORE_PREFIX,
} from "./checkInputs";

const MORE_CHECKS = ["matches", "not_matches", "min_length", "max_length", "json_schema"];
const PHRASE_PROPS = { hint: "Optional", maxLength: 1000 };
const PATTERN_PROPS = { hint: "A regular expression", maxLength: 1000 };
const LENGTH_PROPS = { hint: "Characters", type: "number", min: 0 };
const SCORE_PROPS = { hint: "Optional, from 0 to 1", type: "number", min: 0, max: 1, step: "any" };

interface CheckFieldsProps {
  agentId: string;
  /** The checks of a replay that is run again. */
  defaults: Checks;
  inputs: CheckInputs;
  onChange: (inputs: CheckInputs) => void;
}

/** The checks that every case of a replay gets. */
export function CheckFields({ agentId, defaults, inputs, onChange }: CheckFieldsProps) {
  const { data } = useApi("/agents/{agentId}/evaluators", { path: { agentId } });
  const hasMoreChecks = MORE_CHECKS.some((name) => name in defaults);
  const [isOpen, setIsOpen] = useState(hasMoreChecks);
  const evaluatorNames = data?.evaluators.map(({ name }) => name) ?? [];
  const scoreNames = [...new Set([...Object.keys(getMinScores(defaults)), ...evaluatorNames])];
  const bindInput = (name: string) => ({
    name: `checks.${name}`,
    value: inputs[name] ?? formatCheckInput(defaults, name),
    onChange: ({ target }: ChangeEvent<HTMLInputElement | HTMLTextAreaElement>) =>
      onChange({ ...inputs, [name]: target.value }),
  });
  return (
    <>
      <div className="pair">
        <Field label="Answer must contain" {...PHRASE_PROPS} {...bindInput("contains")} />
        <Field label="Answer must not contain" {...PHRASE_PROPS} {...bindInput("not_contains")} />
        {scoreNames.map((name) => (
          <Field
            key={name}
            label={`Min ${name} score`}
            {...SCORE_PROPS}
            {...bindInput(MIN_SCORE_PREFIX + name)}
          />
        ))}
      </div>
      {/* It does not close again, because it would hide a field's error. */}
      {isOpen ? (
        <>
          <div className="pair">
            <Field
              label="Answer must match"
              {...PATTERN_PROPS}
              {...bindInput("matches")}
              autoFocus={!hasMoreChecks}
            />
            <Field label="Answer must not match" {...PATTERN_PROPS} {...bindInput("not_matches")} />
            <Field label="Min length" {...LENGTH_PROPS} {...bindInput("min_length")} />
            <Field label="Max length" {...LENGTH_PROPS} {...bindInput("max_length")} />
          </div>
          <Field as="textarea" label="JSON schema" rows={3} {...bindInput("json_schema")} />
        </>
      ) : (
        <div>
          <button type="button" className="link" onClick={() => setIsOpen(true)}>
            More checks
          </button>
        </div>
      )}
    </>
  );
}
