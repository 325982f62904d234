"""An agent that serves what-if runs, for forks and for `turnlog replay`.

pip install ./recorder
"""

import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from turnlog.recorder import ForkMessage, ForkWebhook, Hit, Recorder

recorder = Recorder("support")  # reads the variables that `turnlog serve` prints

POLICY = Hit("Returns are accepted within 14 days of delivery.", "returns.md")


@recorder.guarded
def issue_refund(order_id: str) -> dict[str, object]:
    """In a what-if run this does not run: the case's recorded result stands in for it."""
    print(f"Refunding {order_id}", flush=True)
    return {"refunded_usd": 64}


def answer_question(message: ForkMessage) -> None:
    with recorder.turn(message.conversation_id, message.text) as turn:
        if "refund" in message.text.lower():
            refund = issue_refund(message.text.split()[-1])
            amount = refund.get("refunded_usd")
            turn.output = f"I have refunded ${amount}." if amount else "A colleague will help you."
        else:
            with recorder.retrieval(message.text) as search:
                search.hits = [POLICY]
            turn.output = POLICY.content


webhook = ForkWebhook(os.environ["WEBHOOK_SECRET"], answer_question)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self._respond(200)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self._respond(webhook.handle(body, dict(self.headers)))

    def _respond(self, status: int) -> None:
        self.send_response(status)
        self.end_headers()


ThreadingHTTPServer(("127.0.0.1", int(os.environ.get("PORT", "8000"))), Handler).serve_forever()
