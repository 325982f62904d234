"""Builds the tree of the spans of a turn that have arrived so far."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from turnlog.traces.analysis.span_summary import SpanSummary

OPEN_END = 2**64  # sentinel end time of a step that is still running


class SpanTree:
    """A turn's span hierarchy, independent of the order of `summaries`."""

    __slots__ = (
        "delegated_ids",
        "depth",
        "last_path",
        "parents",
        "posted_root",
        "scores",
        "steps",
        "top_level_steps",
    )

    def __init__(self, summaries: Iterable[SpanSummary]) -> None:
        ordered = sorted(summaries, key=lambda d: (d.start_ns, -(d.end_ns or OPEN_END), d.id))
        self.scores = [summary for summary in ordered if summary.is_score]
        if self.scores:
            ordered = [summary for summary in ordered if not summary.is_score]
        by_id = {summary.id: summary for summary in ordered}
        self.parents = {d.id: by_id[d.parent_id] for d in ordered if d.parent_id in by_id}
        self.depth: dict[bytes, int] = {}
        self.delegated_ids: set[bytes] = set()  # steps in a tool call, retrieval or guardrail
        for summary in ordered:
            if summary.id not in self.depth:
                self._compute_depth(summary)
        depth = self.depth
        # A child can have its parent's start time. Siblings with equal start times sort by end
        # time.
        self.steps = sorted(ordered, key=lambda d: (d.start_ns, depth[d.id], d.end_ns or OPEN_END))
        self.top_level_steps = [d for d in ordered if not depth[d.id] and d.kind != "approval"]
        # The root span of a posted turn, whose reported metrics are used as is.
        self.posted_root = next(
            (step for step in self.top_level_steps if step.reported_metrics), None
        )
        if any(summary.is_guardrail for summary in ordered):
            self._mark_guardrails_delegated()
        # The agent's last main step and its ancestors, innermost first.
        main_steps = self.list_main_steps("agent", "model")
        if len(main_steps) > 1 and _is_contentless_duplicate(main_steps[-1], main_steps[-2]):
            main_steps.pop()
        self.last_path = (
            [main_steps[-1], *self.iter_ancestors(main_steps[-1])]
            if main_steps
            else self.top_level_steps[:1]
        )

    def _mark_guardrails_delegated(self) -> None:
        """Mark guardrail steps as delegated, unless they contain all of the model calls."""
        guardrail_ids = {step.id for step in self.steps if step.is_guardrail}
        guardrail_subtree_ids = guardrail_ids | self._collect_descendant_ids(guardrail_ids)
        if any(step.id not in guardrail_subtree_ids for step in self.list_main_steps("model")):
            self.delegated_ids |= guardrail_subtree_ids

    def _compute_depth(self, summary: SpanSummary) -> None:
        parents, depth = self.parents, self.depth
        path = {summary.id: summary}
        while (parent := parents.get(summary.id)) and parent.id not in depth:
            if parent.id in path:
                del parents[summary.id]  # break the parent cycle
                break
            path[parent.id] = summary = parent
        for step in reversed(path.values()):
            if parent := parents.get(step.id):
                depth[step.id] = depth[parent.id] + 1
                if parent.kind in ("tool", "retrieval") or parent.id in self.delegated_ids:
                    self.delegated_ids.add(step.id)
            else:
                depth[step.id] = 0

    def iter_ancestors(self, summary: SpanSummary) -> Iterator[SpanSummary]:
        """Yield the ancestors of `summary`, innermost first."""
        while parent := self.parents.get(summary.id):
            yield parent
            summary = parent

    def collect_ancestor_ids(
        self, summaries: Iterable[SpanSummary], *, across_tools: bool = True
    ) -> set[bytes]:
        """Return the ids of all ancestors of `summaries`."""
        ancestor_ids: set[bytes] = set()
        parents = self.parents
        for summary in summaries:
            while (parent := parents.get(summary.id)) and parent.id not in ancestor_ids:
                ancestor_ids.add(parent.id)
                if parent.kind == "tool" and not across_tools:
                    break
                summary = parent
        return ancestor_ids

    def find_outermost(self, steps: list[SpanSummary]) -> SpanSummary | None:
        """Return the outermost of `steps`, which must be in the order of `self.steps`.

        A root span takes precedence over a span whose parent has not arrived.
        """
        if not steps:
            return None
        if not steps[0].parent_id and steps[0].kind != "approval":
            return steps[0]
        depth = self.depth
        return min(
            steps, key=lambda d: (d.kind == "approval", bool(d.parent_id), depth[d.id], d.start_ns)
        )

    def list_main_steps(self, *kinds: str) -> list[SpanSummary]:
        """Return the steps of `kinds`, excluding those inside tool calls and subagents."""
        return [d for d in self.steps if d.kind in kinds and d.id not in self.delegated_ids]

    def list_retrieval_steps(self) -> list[SpanSummary]:
        """Return the steps that supply the turn's hits.

        An outer retriever supersedes nested ones.
        """
        steps = [summary for summary in self.steps if summary.hits or summary.candidates]
        if len(steps) < 2:
            return steps
        superseded_ids = self._collect_descendant_ids(
            {summary.id for summary in steps if summary.kind != "agent"}
        )
        if any(summary.candidates for summary in steps):
            superseded_ids |= self._collect_reranked_ids()
        return [summary for summary in steps if summary.id not in superseded_ids]

    def _collect_reranked_ids(self) -> set[bytes]:
        """Return the ids of retrieval steps whose hits were the input of a reranker."""
        replaced_ids: set[bytes] = set()
        reranker: SpanSummary | None = None
        pending_ids: defaultdict[object, list[bytes]] = defaultdict(list)  # by retrieved document
        for step in self.steps:
            if step.kind == "model" and step.id not in self.delegated_ids:
                pending_ids.clear()
            for name, document_id, *_ in step.candidates:
                # Plain-text candidates have no document id, so they match every pending step.
                keys = [(name, document_id)] if name or document_id else list(pending_ids)
                replaced_ids.update(step_id for key in keys for step_id in pending_ids.pop(key, ()))
            if step.candidates:
                # A second reranker either filters the previous reranker's hits or belongs to
                # another search.
                candidate_keys = {hit[:3] for hit in step.candidates}
                if (
                    reranker
                    and reranker.hits
                    and candidate_keys == {hit[:3] for hit in reranker.hits}
                ):
                    replaced_ids.add(reranker.id)
                reranker = step
            else:
                for name, document_id, *_ in step.hits:
                    pending_ids[name, document_id].append(step.id)
        return replaced_ids

    def _collect_descendant_ids(self, outer_ids: set[bytes]) -> set[bytes]:
        """Return the ids of all descendants of the steps in `outer_ids`."""
        descendant_ids: set[bytes] = set()
        for step in sorted(self.steps, key=lambda d: self.depth[d.id]):
            parent = self.parents.get(step.id)
            if parent and (parent.id in outer_ids or parent.id in descendant_ids):
                descendant_ids.add(step.id)
        return descendant_ids


def _is_contentless_duplicate(step: SpanSummary, earlier: SpanSummary) -> bool:
    """Return True if `step` duplicates `earlier` without content, as provider SDK spans do."""
    return bool(
        step.kind == earlier.kind == "model"
        and step.model
        and earlier.model
        and step.model.scope_hash != earlier.model.scope_hash
        and step.start_ns < earlier.end_ns
        and step.failed == earlier.failed
        and (earlier.message or earlier.answer_hash)
        and not (step.message or step.answer_hash)
    )
