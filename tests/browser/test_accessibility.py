"""axe-core's WCAG 2.1 A and AA rules, on every page of the demo, in both colour schemes."""

from pathlib import Path

from playwright.sync_api import expect

from tests.support.waiting import wait_until
from turnlog.api.access import PAGE_PATHS
from turnlog.demo.run import run_demo, send_week

AXE_SCRIPT = Path(__file__).parents[2] / "dashboard/node_modules/axe-core/axe.min.js"
FIND_VIOLATIONS = """async () => {
    const runOnly = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa"];
    const { violations } = await axe.run({ runOnly, resultTypes: ["violations"] });
    return violations.map(({ id, nodes }) => `${id}: ${nodes.map((node) => node.target)}`);
}"""
ADMIN_PAGES = ["arrivals", "keys", "guardrails", "destinations", "alerts", "audit"]


def list_page_paths(owner, demo):
    """Return a path for each route in `PAGES`, with ids that exist in the demo."""
    agent = f"/agents/{demo.agent_id}"
    problem = wait_until(lambda: owner.get(f"{agent}/problems")["problems"])[0]
    turn = owner.get_rows(demo.conversation_id)[11]
    cases = [{"input": turn["user_message"], "checks": {"contains": ["14 days"]}}]
    body = {"cases": cases, "allow_unguarded_tools": True}
    replay = owner.call("POST", f"{agent}/replays", body)["replay"]
    definition = {"type": "rule", "checks": {"not_contains": ["30 days"]}}
    owner.call("PUT", f"{agent}/evaluators/policy", definition)
    owner.call("POST", f"{agent}/evaluators/policy/runs", {"limit": 50})
    ids = {"problems": problem["id"], "replay": replay["id"], "evals": "policy"}
    paths = [
        route.format(
            agentId=demo.agent_id,
            conversationId=demo.conversation_id,
            id=ids.get(route.split("/")[-2]),
        )
        for route in PAGE_PATHS
        if not route.startswith("/admin")
    ]
    admin_paths = [f"/admin/{name}" for name in ADMIN_PAGES]
    form_paths = [f"{agent}/evals?new={name}" for name in ("rule", "llm", "learned")]
    return [*paths, *admin_paths, *form_paths, f"{demo.debug_path}?turn={turn['id']}"]


def find_violations(page):
    expect(page.locator("#main .page")).to_be_visible()
    expect(page.locator("#main .loading")).to_have_count(0)
    page.evaluate(AXE_SCRIPT.read_text(encoding="utf-8"))
    violations = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
        violations += [f"{scheme}: {violation}" for violation in page.evaluate(FIND_VIOLATIONS)]
    return violations


def test_sign_in_page_has_no_violations(visitor):
    visitor.page.goto(visitor.url)
    assert find_violations(visitor.page) == []


def test_demo_pages_have_no_violations(server, visitor, subtests):
    agent_key = server.create_client("agent").key
    send_week(visitor.url, agent_key)
    with run_demo(server.url, server.owner.key, agent_key) as demo:
        for path in list_page_paths(server.owner, demo):
            with subtests.test(path):
                assert find_violations(visitor.open(path)) == []
