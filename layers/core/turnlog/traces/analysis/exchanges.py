"""Splits the trace of a session, such as a WebSocket or a voice call, into its exchanges.

An exchange is one user message and the steps that answer it. The result depends only on the set of
spans, not on their arrival order.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct

from turnlog.traces.analysis.labels import TurnLabels, merge_labels
from turnlog.traces.analysis.span_summary import SpanSummary, list_labelled_steps
from turnlog.traces.analysis.span_tree import OPEN_END, SpanTree

# Without session markers, an agent that is idle this long is assumed to wait for user input.
_MIN_IDLE_NS = 10**9
_WORK_KINDS = ("agent", "model", "tool", "retrieval", "approval")
_SESSION_MARKER_ROLES = ("session", "exchange", "receive", "send", "speech")


class SessionContext(Struct, array_like=True, omit_defaults=True, gc=False):
    """The values that a turn inherits from its enclosing session."""

    conversation_id: str | None = None  # used if the turn's spans have no conversation id
    user_id: str | None = None
    # Spans that are stored with the turn but are not steps, such as the connection span.
    non_step_span_ids: frozenset[bytes] = frozenset()
    is_open: bool = False  # more spans are expected
    labels: TurnLabels | None = None


class Exchange(Struct, gc=False):
    anchor_span_id: bytes  # the turn's id derives from this span
    start_ns: int
    end_ns: int
    span_ids: set[bytes]
    session_context: SessionContext


class SessionSplit(Struct):
    exchanges: list[Exchange]
    enclosing: list[SpanSummary]  # spans that enclose several exchanges


class _SpanSubtree:
    """A span and its descendants, or the descendants of a span that has not arrived."""

    def __init__(self, steps: list[SpanSummary], *, is_partial: bool = False) -> None:
        self.steps, self.is_partial, self.root = steps, is_partial, steps[0]
        self.start_ns = self.root.start_ns
        self.end_ns = max(step.end_ns or OPEN_END for step in steps)
        self.message = next((step.message for step in steps if step.message), None)
        self.agent = next((step.name for step in steps if step.kind == "agent"), None)
        self.is_work = bool(self.message) or any(step.kind in _WORK_KINDS for step in steps)
        self.calls_model = any(step.kind in ("agent", "model") for step in steps)

    @property
    def is_final(self) -> bool:
        """True if the branch ends with an answer rather than a tool call request."""
        if self.is_partial or self.end_ns == OPEN_END or not self.calls_model:
            return False
        models = [step.model for step in self.steps if step.kind == "model" and step.model]
        return bool(self.agent or not models or not models[-1].requests)


class _BranchGroup:
    def __init__(self, first: _SpanSubtree, opening: SpanSummary | None) -> None:
        self.work, self.opening = [first], opening
        self.message, self.agent, self.end_ns = first.message, first.agent, first.end_ns
        self.calls_model, self.is_answered = first.calls_model, first.is_final

    def add_branch(self, branch: _SpanSubtree) -> None:
        self.work.append(branch)
        self.end_ns, self.agent = max(self.end_ns, branch.end_ns), self.agent or branch.agent
        if branch.calls_model:
            # Speech is transcribed in chunks, and the model call has the full message.
            self.message = (self.calls_model and self.message) or branch.message or self.message
            self.calls_model, self.is_answered = True, branch.is_final

    @property
    def start_ns(self) -> int:
        first = self.work[0].start_ns
        return min(first, _get_effective_start_ns(self.opening)) if self.opening else first


def is_session_candidate(steps: Collection[SpanSummary]) -> bool:
    """Return whether `steps` may be a session. This fast check rejects most traces."""
    agent_messages = set()
    for step in steps:
        if not step.parent_id and (step.message or step.kind in _WORK_KINDS):
            if step.session_role != "session":
                return False
        elif step.kind == "agent" and step.message:
            agent_messages.add(step.message)
    return len(agent_messages) > 1 or any(s.session_role in _SESSION_MARKER_ROLES for s in steps)


def split_session(
    steps: Iterable[SpanSummary], trace_id: bytes, *, reaches_end: bool = True
) -> SessionSplit | None:
    """Split `steps` into exchanges, or return None if the trace is a single turn.

    `steps` may cover any contiguous range of a session's exchanges.
    """
    layout = _SessionLayout(SpanTree(steps))
    groups = layout.group_branches()
    if len(groups) < (1 if layout.is_session else 2):
        return None
    starts = [group.start_ns for group in groups]

    def find_group_index(timestamp_ns: int) -> int:
        return max(0, bisect_right(starts, timestamp_ns) - 1)

    steps_by_group = [[step for branch in group.work for step in branch.steps] for group in groups]
    non_steps_by_group: list[list[SpanSummary]] = [[] for _ in groups]
    for branch in layout.branches:
        if not branch.is_work:
            index = find_group_index(_get_effective_start_ns(branch.root))
            is_step = starts[index] <= branch.start_ns and branch.end_ns <= groups[index].end_ns
            (steps_by_group if is_step and not branch.root.session_role else non_steps_by_group)[
                index
            ] += branch.steps
    enclosing = []
    for wrapper in layout.wrappers:
        non_steps_by_group[find_group_index(wrapper.start_ns)].append(wrapper)
        last_index = find_group_index(wrapper.end_ns - 1 if wrapper.end_ns else OPEN_END)
        if wrapper.session_role != "exchange" or last_index > find_group_index(wrapper.start_ns):
            enclosing.append(wrapper)

    exchanges = []
    for group, group_steps, non_steps in zip(
        groups, steps_by_group, non_steps_by_group, strict=True
    ):
        enclosing_spans = layout.list_enclosing_spans(group)
        is_last = reaches_end and group is groups[-1]
        conversation_id = next(
            (step.conversation_id for step in enclosing_spans if step.conversation_id), None
        )
        labels = [step.labels for step in list_labelled_steps(enclosing_spans) if step.labels]
        session_context = SessionContext(
            None
            if any(step.conversation_id for step in group_steps)
            else conversation_id or trace_id.hex(),
            next((step.user_id for step in enclosing_spans if step.user_id), None),
            frozenset(step.id for step in non_steps),
            is_last and not group.is_answered and not any(step.end_ns for step in enclosing_spans),
            merge_labels(labels) if labels else None,
        )
        # A model call ends before its ancestors, so its span arrives first.
        anchor = next((step for step in group_steps if step.kind == "model"), group_steps[0])
        span_ids = {step.id for step in group_steps} | session_context.non_step_span_ids
        exchanges.append(
            Exchange(anchor.id, group.start_ns, group.end_ns, span_ids, session_context)
        )
    return SessionSplit(exchanges, enclosing)


def _get_effective_start_ns(step: SpanSummary) -> int:
    """Return `step.start_ns`, or the end of a receive span, which starts the next exchange."""
    return max(step.start_ns, step.end_ns) if step.session_role == "receive" else step.start_ns


class _SessionLayout:
    """A trace partitioned into wrapper spans and the sibling branches under them."""

    def __init__(self, tree: SpanTree) -> None:
        self._tree = tree
        self._children: defaultdict[bytes, list[SpanSummary]] = defaultdict(list)
        for step in tree.steps:
            if parent := tree.parents.get(step.id):
                self._children[parent.id].append(step)
        roots = [step for step in tree.steps if not tree.depth[step.id]]
        self.wrappers: list[SpanSummary] = []
        markers = [step for step in tree.steps if step.session_role in _SESSION_MARKER_ROLES]
        self._markers = [marker for marker in markers if self._is_top_level(marker)]
        self.is_session = bool(self._markers)
        self._is_voice = any(
            marker.session_role in ("exchange", "speech") for marker in self._markers
        )
        self._has_receive_spans = any(marker.session_role == "receive" for marker in self._markers)
        branches = (
            self._iter_session_branches(roots)
            if self.is_session
            else self._list_trace_branches(roots)
        )
        self.branches = sorted(branches, key=lambda branch: (branch.start_ns, branch.root.id))

    def _is_top_level(self, marker: SpanSummary) -> bool:
        """Return whether `marker` is outside every step, unlike a socket that a tool opens."""
        ancestors = list(self._tree.iter_ancestors(marker))
        return marker.id not in self._tree.delegated_ids and all(
            step.session_role or _is_non_work_span(step) for step in ancestors[1:]
        )

    def _iter_session_branches(self, roots: list[SpanSummary]) -> Iterator[_SpanSubtree]:
        wrapper_ids = self._tree.collect_ancestor_ids(self._markers)
        wrapper_ids |= {s.id for s in self._markers if s.session_role in ("session", "exchange")}
        self.wrappers = [step for step in self._tree.steps if step.id in wrapper_ids]
        for wrapper in self.wrappers:
            if wrapper.message and wrapper.session_role == "exchange":
                yield _SpanSubtree([wrapper])  # it contains the user message, so it is also a step
            children = self._children[wrapper.id]
            yield from (
                self._build_branch([step]) for step in children if step.id not in wrapper_ids
            )
        self.wrappers = [
            w for w in self.wrappers if not (w.message and w.session_role == "exchange")
        ]
        sessions = {marker.parent_id for marker in self._markers}
        orphans: defaultdict[bytes, list[SpanSummary]] = defaultdict(list)
        for root in roots:
            if root.id in wrapper_ids:
                continue
            if root.parent_id in sessions or not root.parent_id:
                yield self._build_branch([root])
            else:
                orphans[root.parent_id].append(root)
        yield from (self._build_branch(siblings, is_partial=True) for siblings in orphans.values())

    def _list_trace_branches(self, roots: list[SpanSummary]) -> list[_SpanSubtree]:
        branches = [self._build_branch([root]) for root in roots]
        work_branches = [branch for branch in branches if branch.is_work]
        if len(work_branches) != 1:
            return branches
        branches.remove(work_branches[0])
        work_ancestor_ids = self._tree.collect_ancestor_ids(
            s for s in work_branches[0].steps if not _is_non_work_span(s)
        )
        level = [work_branches[0].root]
        while (
            len(level) == 1 and _is_non_work_span(level[0]) and level[0].session_role != "request"
        ):
            self.wrappers.append(level[0])
            children = self._children[level[0].id]
            level = [
                step
                for step in children
                if step.id in work_ancestor_ids or not _is_non_work_span(step)
            ]
            branches += [
                self._build_branch([s])
                for s in children
                if s.id not in work_ancestor_ids and _is_non_work_span(s)
            ]
        return branches + [self._build_branch([step]) for step in level]

    def _build_branch(self, roots: list[SpanSummary], *, is_partial: bool = False) -> _SpanSubtree:
        steps = list(roots)
        for step in steps:
            steps += self._children.get(step.id, ())
        depth = self._tree.depth
        descendants = sorted(steps[1:], key=lambda step: (step.start_ns, depth[step.id], step.id))
        return _SpanSubtree([roots[0], *descendants], is_partial=is_partial)

    def list_enclosing_spans(self, group: _BranchGroup) -> list[SpanSummary]:
        """Return the wrapper spans that enclose `group`, innermost first."""
        ancestors = self._tree.iter_ancestors(group.work[-1].root)
        return [*ancestors, *(step for step in self.wrappers if step.session_role == "session")]

    def group_branches(self) -> list[_BranchGroup]:
        openings = [
            marker for marker in self._markers if marker.session_role in ("exchange", "receive")
        ]
        openings.sort(key=lambda step: (_get_effective_start_ns(step), step.id), reverse=True)
        groups: list[_BranchGroup] = []
        busy_until = 0
        for branch in self.branches:
            if branch.is_work:
                opening = None
                while openings and _get_effective_start_ns(openings[-1]) <= branch.start_ns:
                    opening = openings.pop()
                is_idle = branch.start_ns - busy_until >= _MIN_IDLE_NS
                if groups and not self._is_exchange_start(groups[-1], branch, opening, is_idle):
                    groups[-1].add_branch(branch)
                else:
                    groups.append(_BranchGroup(branch, opening))
            if not branch.root.session_role or branch.is_work:
                busy_until = max(busy_until, branch.end_ns)
        return groups

    def _is_exchange_start(
        self,
        last_group: _BranchGroup,
        branch: _SpanSubtree,
        opening: SpanSummary | None,
        is_idle: bool,
    ) -> bool:
        if not last_group.calls_model or branch.root.kind in ("tool", "approval"):
            return False
        is_new_message = bool(branch.message and branch.message != last_group.message)
        if opening:
            return opening.session_role == "exchange" or last_group.is_answered or is_new_message
        if not is_new_message or branch.start_ns < last_group.end_ns:
            return False
        if self._is_voice:
            return last_group.is_answered
        # A different agent that runs next is a later stage of the same exchange.
        is_same_agent = branch.agent is not None and branch.agent == last_group.agent
        if self.is_session and not self._has_receive_spans:
            return last_group.is_answered and (is_same_agent or is_idle)
        return last_group.is_answered and is_same_agent and is_idle


def _is_non_work_span(step: SpanSummary) -> bool:
    return step.kind not in _WORK_KINDS and not step.message
