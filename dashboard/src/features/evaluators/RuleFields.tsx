import { useState } from "react";
import { ActionButton } from "@/components/Buttons";
import { Field, Options } from "@/components/Form";
import { Icon } from "@/components/Icon";
import { CHECK_KINDS, getCheckInput } from "./checks";
import type { DraftFieldsProps } from "./draft";

export function RuleFields({ draft: { checks }, onChange }: DraftFieldsProps) {
  const unusedKinds = Object.entries(CHECK_KINDS).filter(([name]) => !(name in checks));
  const [selectedName, setSelectedName] = useState("");
  const nameToAdd = selectedName && !(selectedName in checks) ? selectedName : unusedKinds[0]?.[0];
  const setCheck = (name: string, text: string) =>
    onChange({ checks: { ...checks, [name]: text } });
  const removeCheck = (name: string) =>
    onChange({
      checks: Object.fromEntries(Object.entries(checks).filter(([key]) => key !== name)),
    });
  return (
    <>
      {Object.entries(checks).map(([name, text]) => {
        const { label, hint } = CHECK_KINDS[name] ?? { label: name };
        const input = getCheckInput(name);
        const props = {
          label,
          hint,
          name: `checks.${name}`,
          required: true,
          value: text,
          onChange: (event: { target: { value: string } }) => setCheck(name, event.target.value),
        };
        return (
          <div key={name} className="check-row">
            {input === "number" ? (
              <Field type="number" min={0} step="any" {...props} />
            ) : (
              <Field as="textarea" rows={input === "json" ? 6 : 2} {...props} />
            )}
            <ActionButton
              className="quiet square"
              aria-label={`Remove the check “${label}”`}
              onAction={() => removeCheck(name)}
            >
              <Icon name="close" />
            </ActionButton>
          </div>
        );
      })}
      {nameToAdd && (
        <div className="check-row">
          <Field
            as="select"
            label="Another check"
            name="checks"
            value={nameToAdd}
            onChange={(event) => setSelectedName(event.target.value)}
          >
            <Options options={unusedKinds.map(([name, { label }]) => [name, label])} />
          </Field>
          <ActionButton onAction={() => setCheck(nameToAdd, "")}>Add check</ActionButton>
        </div>
      )}
    </>
  );
}
