# A GitHub Actions workflow that runs saved cases against each change to your agent.
# Copy it to .github/workflows/, and change the three lines marked "yours".
name: Replay
on: pull_request

jobs:
  replay:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    env:
      TURNLOG_URL: http://127.0.0.1:4318
      TURNLOG_ALLOWED_PRIVATE_HOSTS: 127.0.0.1 # lets turnlog call the agent on this machine
      OTEL_EXPORTER_OTLP_ENDPOINT: http://127.0.0.1:4318
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - name: Install
        run: pip install . # yours: your agent, and turnlog from its git address

      - name: Replay the cases
        run: |
          trap 'kill $(jobs -p)' EXIT
          wait_for() { curl -fs --retry 30 --retry-delay 1 --retry-connrefused -o /dev/null "$1"; }
          new_key() { turnlog keys create --tenant ci --role "$1" --data "$RUNNER_TEMP/turnlog"; }

          TURNLOG_KEY=$(new_key owner)
          AGENT_KEY=$(new_key agent)
          export TURNLOG_KEY
          turnlog serve --data "$RUNNER_TEMP/turnlog" --port 4318 --no-grpc &
          wait_for "$TURNLOG_URL/healthz"

          # Add --safe TOOL for each tool that may really run, such as one that only reads.
          SECRET=$(turnlog webhook support http://127.0.0.1:8000/turnlog)
          WEBHOOK_SECRET=$SECRET TURNLOG_KEY=$AGENT_KEY PORT=8000 TURNLOG_WHAT_IF_ONLY=1 \
            OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20$AGENT_KEY" \
            python examples/with_webhook.py & # yours: start your agent
          wait_for http://127.0.0.1:8000/

          # A new server cannot know which tools are guarded, so it needs --yes. Any tool that is not
          # guarded then runs for real: give this agent no production credentials.
          turnlog replay examples/cases.jsonl --agent support --junit replay.xml --yes # yours: the cases

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: replay
          path: replay.xml
