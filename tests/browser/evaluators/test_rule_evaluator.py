"""An operator creates, runs, edits and deletes a rule evaluator."""

from playwright.sync_api import expect

from tests.services.ingest.test_scores import create_score
from tests.support.spans import build_simple_turn

LIST_PAGE, PAGE = "/agents/support/evals", "/agents/support/evals/polite"
PATH = "/agents/support/evaluators/polite"


def put_rule(server, phrase="kind regards"):
    server.owner.call("PUT", PATH, {"type": "rule", "checks": {"contains": [phrase]}})


def get_checks(server):
    return server.owner.get(PATH)["evaluator"]["checks"]


def test_rule_is_created_run_and_deleted(server, visitor):
    trace = build_simple_turn(answer="Go away.")
    server.owner.send_spans(trace.spans)
    page = visitor.open(LIST_PAGE)
    page.get_by_role("link", name="New rule evaluator").click()
    page.get_by_label("Name").fill("polite")
    page.get_by_role("textbox", name="Answer contains").fill("<b>kind regards</b>")
    page.get_by_role("button", name="Try on 5 turns").click()
    expect(page.get_by_role("region", name="Trial results")).to_contain_text("does not say")
    assert server.owner.request("GET", PATH).status_code == 404

    page.get_by_role("button", name="Save evaluator").dblclick()
    visitor.click_button("Run on stored turns")
    expect(page.get_by_role("region", name="Scores", exact=True)).to_contain_text("1 of 1 turn")
    page.get_by_role("region", name="Lowest scores").get_by_text("Where is my order?").click()
    expect(page.get_by_role("region", name="Evaluators")).to_contain_text("<b>kind regards</b>")

    page.go_back()
    visitor.click_button("Delete")
    page.wait_for_timeout(650)  # the button may open under the pointer
    page.get_by_role("button", name="Delete evaluator").dblclick()
    expect(page.get_by_text("No evaluators yet")).to_be_visible()


def test_page_shows_agreement_and_disagreements(server, visitor):
    put_rule(server)
    for index in range(12):
        answer = "Kind regards." if index < 7 else "Go away."
        trace = build_simple_turn(minute=index, question=f"Question {index}", answer=answer)
        server.owner.send_spans(trace.spans)
        create_score(server.owner, trace.id, name="verdict", value=int(index < 6))
    server.owner.call("POST", f"{PATH}/runs")
    page = visitor.open(LIST_PAGE)
    expect(page.get_by_role("row", name="polite")).to_contain_text("AUROC 0.92, 12 labels")
    page.get_by_role("link", name="polite").click()

    agreement = page.get_by_role("region", name="Agreement", exact=True)
    expect(agreement).to_contain_text("Strong, provisional")
    expect(agreement.locator("dt")).to_have_text(["AUROC 0.92", "Precision 100%", "Recall 83%"])
    disagreements = page.get_by_role("region", name="Disagreements")
    expect(disagreements.get_by_role("link")).to_have_text(["Question 6"])
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_validation_errors_appear_at_their_fields(server, visitor):
    put_rule(server)
    page = visitor.open(f"{LIST_PAGE}?new=rule")
    page.get_by_role("button", name="Remove the check").click()
    page.get_by_label("Another check").select_option("matches")
    visitor.click_button("Add check")
    pattern = page.get_by_role("textbox", name="Answer matches")
    name, turn_filter = page.get_by_label("Name"), page.get_by_label("Only these turns")
    for field, invalid_text in [
        (pattern, "(open"),
        (turn_filter, "relase=2"),
        (name, "verdict"),
        (name, "polite"),
    ]:
        name.fill("format")
        pattern.fill(r"\d+")
        turn_filter.fill("")
        field.fill(invalid_text)
        field.blur()
        page.get_by_role("button", name="Save evaluator").click()
        expect(field).to_have_attribute("aria-invalid", "true")
        expect(field).to_have_value(invalid_text)
    assert get_checks(server) == {"contains": ["kind regards"]}


def test_edit_survives_lost_connection_and_concurrent_changes(server, visitor):
    put_rule(server)
    page = visitor.open(f"{PAGE}?edit=true")
    phrases = page.get_by_role("textbox", name="Answer contains")
    phrases.fill("thank you")
    page.context.set_offline(True)
    visitor.click_button("Save evaluator")
    expect(page.locator("form").get_by_role("alert")).to_contain_text("cannot be reached")
    page.context.set_offline(False)

    put_rule(server, "best wishes")
    visitor.click_button("Save evaluator")
    expect(page.get_by_text("changed since you opened it")).to_be_visible()
    assert get_checks(server) == {"contains": ["best wishes"]}
    visitor.click_button("Keep mine")

    server.owner.call("DELETE", PATH)
    visitor.click_button("Save evaluator")
    expect(page.get_by_text("Saving creates it again")).to_be_visible()
    expect(phrases).to_have_value("thank you")
    visitor.click_button("Save evaluator")
    expect(page.get_by_role("region", name="Definition")).to_contain_text("thank you")


def test_stale_tab_does_not_delete_edited_evaluator(server, visitor):
    put_rule(server)
    page = visitor.open(PAGE)
    visitor.click_button("Delete")
    put_rule(server, "best wishes")
    visitor.click_button("Delete evaluator")

    expect(page.get_by_role("region", name="Definition")).to_contain_text("best wishes")
    assert get_checks(server) == {"contains": ["best wishes"]}
