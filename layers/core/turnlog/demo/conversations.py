"""The scripted user messages. All other demo data comes from running the agent."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ConversationScript:
    id: str
    user_id: str
    messages: tuple[str, ...]


RETURNS_SCRIPT = ConversationScript(
    "conv_returns",
    "customer_1041",
    (
        "Is the Ridgeline jacket waterproof?",
        "Which sizes does the jacket come in?",
        "What colours are there?",
        "How much does shipping cost?",
        "Do you ship abroad?",
        "Which payment methods do you take?",
        "Where is my order A-10482?",
        "Can I change the delivery address next time?",
        "How do I wash the jacket?",
        "Is there a warranty?",
        "Can you repair a zip?",
        "What is your returns window?",
        "Is there anything better out there?",
        "Do gift cards expire?",
    ),
)
SAME_CHUNK_SCRIPT = ConversationScript(
    "conv_gift",
    "customer_2210",
    ("Do you sell gift cards?", "How long is the returns window for a gift?"),
)
FAILED_SCRIPT = ConversationScript(
    "conv_tracking",
    "customer_3307",
    ("Where is my order A-10571?", "Sorry, where is order A-10517?", "Can you track the parcel?"),
)
SUBAGENT_SCRIPT = ConversationScript(
    "conv_billing",
    "customer_4192",
    ("Which payment methods do you take?", "Why was I charged twice for A-10560?"),
)
APPROVAL_SCRIPT = ConversationScript(
    "conv_refund", "customer_5126", ("My stove arrived damaged. Please refund order A-10533.",)
)

PAST_SCRIPTS = (SAME_CHUNK_SCRIPT, SUBAGENT_SCRIPT, FAILED_SCRIPT, RETURNS_SCRIPT)
