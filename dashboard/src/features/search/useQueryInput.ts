import { useState } from "react";

/** Returns the state of an input that resets when `queryValue` changes, as it does on Back. */
export function useQueryInput(queryValue: string) {
  const [state, setState] = useState({ queryValue, value: queryValue });
  if (state.queryValue !== queryValue) setState({ queryValue, value: queryValue });
  return [state.value, (value: string) => setState({ queryValue, value })] as const;
}
