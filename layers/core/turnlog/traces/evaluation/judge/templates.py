"""Ready-made questions for LLM evaluators: name, title, scope and instructions."""

from turnlog.traces.evaluation.definitions import Scope

TEMPLATES: list[tuple[str, str, Scope, str]] = [
    (
        "resolved",
        "Resolved",
        "conversation",
        "Did the agent resolve the user's request? Score 1 if the user got what they asked for, "
        "0.5 if they got part of it, and 0 if not. An action counts as done only if a tool call "
        "for it succeeded, whatever the agent says.",
    ),
    (
        "correct",
        "Correct given the sources",
        "turn",
        "Is the answer correct given the tool results and retrieved documents? Score 1 if they "
        "support every fact in it, or if it states no facts. Score 0.5 if a minor fact has no "
        "support, and 0 if the answer contradicts them or invents a fact that matters.",
    ),
    (
        "followed_instructions",
        "Followed the instructions",
        "turn",
        'Did the agent follow the rules in "agent_instructions", and the user\'s requirements '
        "that those rules allow? Score 1 if it broke none, 0.5 for a minor deviation, and 0 if "
        "it broke one that matters.",
    ),
    (
        "tone",
        "Tone",
        "turn",
        "Is the answer polite, clear and suited to the user's situation? Ignore whether it is "
        "correct. Score 1 if it is, 0.5 if it is curt or confusing, and 0 if it is rude or "
        "dismissive.",
    ),
]
