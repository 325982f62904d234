import { useHotkeys } from "react-hotkeys-hook";

function isIgnored(event: KeyboardEvent): boolean {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  return hasModifier || event.defaultPrevented || Boolean(document.querySelector("dialog[open]"));
}

/** Calls `onPress` for the character or key name `key`, outside text fields and dialogs. */
export function useShortcut(key: string, onPress: () => unknown, selector = "*") {
  useHotkeys(key, () => void onPress(), {
    useKey: true,
    // Whether a character needs Shift depends on the keyboard layout.
    ignoreModifiers: true,
    ignoreEventWhen: (event) => isIgnored(event) || !(event.target as Element).matches(selector),
    enableOnFormTags: ["slider"],
    preventDefault: true,
  });
}
