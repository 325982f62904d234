// Forms that show each of the server's validation errors beside the field that it names.

import {
  type ComponentProps,
  createContext,
  type ReactNode,
  type SubmitEvent,
  use,
  useId,
  useState,
} from "react";
import { formatError, formatFieldError, splitFieldErrors } from "@/api/errors";
import { suppressRepeatActivation } from "@/lib/doubleActivation";

type Control = HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement;

interface FormState {
  isSubmitting: boolean;
  /** Messages by the `name` of their control. */
  fieldErrors: Map<string, string>;
  formError?: string;
}

const IDLE_STATE: FormState = { isSubmitting: false, fieldErrors: new Map() };
const FormContext = createContext({ ...IDLE_STATE, formId: "" });

/** Assigns each message of `error` to the control whose name is its longest path prefix. */
function assignErrors(form: HTMLFormElement, error: unknown): FormState {
  const controls = ([...form.elements] as Control[])
    .filter((control) => control.name)
    .sort((a, b) => b.name.length - a.name.length);
  const fieldErrors = new Map<string, string>();
  let formError: string | undefined;
  for (const message of splitFieldErrors(error)) {
    const control = controls.find(({ name }) =>
      [":", "."].some((end) => message.startsWith(name + end)),
    );
    if (!control) {
      formError = formatError(error);
      continue;
    }
    if (!fieldErrors.size) control.focus();
    const label = control.labels?.[0]?.textContent ?? control.ariaLabel ?? control.name;
    fieldErrors.set(control.name, formatFieldError(message, control.name, label));
  }
  return { isSubmitting: false, fieldErrors, formError };
}

const scrollIntoView = (element: HTMLElement | null) =>
  void element?.scrollIntoView({ block: "nearest" });

type FormProps = Omit<ComponentProps<"form">, "onSubmit"> & {
  /** `values` includes the name and value of the clicked button. The form shows what this throws. */
  onSubmit: (values: FormData, form: HTMLFormElement) => unknown;
};

export function Form({ onSubmit, children, ...props }: FormProps) {
  const [state, setState] = useState(IDLE_STATE);
  const formId = useId();
  async function handleSubmit(event: SubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    event.stopPropagation();
    if (state.isSubmitting) return;
    suppressRepeatActivation();
    const form = event.currentTarget;
    setState({ ...IDLE_STATE, isSubmitting: true });
    try {
      await onSubmit(new FormData(form, event.nativeEvent.submitter), form);
      setState(IDLE_STATE);
    } catch (error) {
      setState(assignErrors(form, error));
    }
  }
  function clearErrors() {
    if (state.fieldErrors.size || state.formError) setState(IDLE_STATE);
  }
  return (
    <form onSubmit={handleSubmit} onChange={clearErrors} {...props}>
      <FormContext value={{ ...state, formId }}>{children}</FormContext>
      {state.formError && (
        <div className="notice bad form-error" role="alert" ref={scrollIntoView}>
          {state.formError}
        </div>
      )}
    </form>
  );
}

/** Returns the trimmed text of the control called `name`, or "". */
export function getText(values: FormData, name: string): string {
  return String(values.get(name) ?? "").trim();
}

/** Returns the ARIA attributes and the error element for the control called `name`. */
export function useFieldError(name: string | undefined) {
  const { formId, fieldErrors } = use(FormContext);
  const message = fieldErrors.get(name ?? "");
  const id = `${formId}-error-${[...fieldErrors.keys()].indexOf(name ?? "")}`;
  if (!message) return { errorProps: {}, errorElement: null };
  const errorElement = (
    <p id={id} className="form-error" role="alert">
      {message}
    </p>
  );
  return { errorProps: { "aria-invalid": true, "aria-errormessage": id }, errorElement };
}

type FieldProps = { label: ReactNode; hint?: ReactNode } & (
  | ({ as?: "input" } & ComponentProps<"input">)
  | ({ as: "select" } & ComponentProps<"select">)
  | ({ as: "textarea" } & ComponentProps<"textarea">)
);

/** A labelled control: an `<input>`, unless `as` names another element. */
export function Field({ label, hint, as = "input", ...props }: FieldProps) {
  const id = useId();
  const { errorProps, errorElement } = useFieldError(props.name);
  const Tag = as as "input";
  const isCheckbox = "type" in props && props.type === "checkbox";
  const labelElement = <label htmlFor={id}>{label}</label>;
  return (
    <div className={isCheckbox ? "field check" : "field"}>
      {!isCheckbox && labelElement}
      <Tag
        id={id}
        autoComplete="off"
        spellCheck={false}
        aria-describedby={hint ? `${id}-hint` : undefined}
        {...errorProps}
        {...(props as ComponentProps<"input">)}
      />
      {isCheckbox && labelElement}
      {hint && (
        <p className="hint" id={`${id}-hint`}>
          {hint}
        </p>
      )}
      {errorElement}
    </div>
  );
}

export function Options({
  options,
}: {
  options: readonly (readonly [value: string, label: string])[];
}) {
  return options.map(([value, label]) => (
    <option key={value} value={value}>
      {label}
    </option>
  ));
}

export function SubmitButton(props: ComponentProps<"button">) {
  const { isSubmitting } = use(FormContext);
  return (
    <button type="submit" className="primary" aria-busy={isSubmitting || undefined} {...props} />
  );
}
