"""The kinds of background job, and how each is run."""

from typing import Literal

from msgspec import Struct

JobKind = Literal[
    "sweep",
    "sweep_turn",
    "expire_approval",
    "explain",
    "judge",
    "deliver",
    "push_turn",
    "push_turns",
    "index_secrets",
    "backfill",
    "find_backfills",
    "refile",
    "compact",
    "rebuild_index",
    "run_evaluator",
    "retrain_evaluator",
    "purge_evaluator",
    "grade_idle_conversations",
    "check_alert",
    "send_alert",
    "detect_problems",
    "replay",
    "recheck_case",
]


Queue = Literal["housekeeping", "push", "index", "replay", "explain"]


class JobType(Struct, frozen=True):
    # "module:function" under `turnlog.services`, so that a process imports only the jobs it runs.
    handler: str
    queue: Queue = "housekeeping"  # on AWS
    # If true, each destination or replay (the subject's first part) has its own concurrency group.
    is_grouped_by_subject: bool = False
    # If true, the job only speeds up later reads, so a local server runs it on one thread, between
    # requests.
    is_low_priority: bool = False


JOB_TYPES: dict[JobKind, JobType] = {
    "sweep": JobType("conversations.deletion:run_sweep"),
    "sweep_turn": JobType("conversations.deletion:run_turn_sweep"),
    "expire_approval": JobType("approvals.requests:run_expiry"),
    "explain": JobType("explain.explanations:run_explanation", "explain"),
    "judge": JobType("evaluators.llm_job:run_judge", "explain", is_grouped_by_subject=True),
    "deliver": JobType("push.deliveries:run_delivery", "push", is_grouped_by_subject=True),
    "push_turn": JobType("backfill.push_migration:migrate_push_job"),  # only in format 1 stores
    "push_turns": JobType("push.schedule:run_backlog", "push", is_grouped_by_subject=True),
    "index_secrets": JobType("redaction.secret_index:update_secret_index", is_low_priority=True),
    "backfill": JobType("backfill.job:run_backfill"),
    "find_backfills": JobType("backfill.scheduler:start_tenant_backfills"),
    "refile": JobType("turn_store.agent_reassignment:reassign_conversation_agent"),
    "check_alert": JobType("alerts.checks:run_check", "index"),
    "send_alert": JobType("alerts.notifications:run_sending", "push"),
    "replay": JobType("replay.runner:run_replay", "replay", is_grouped_by_subject=True),
    "recheck_case": JobType("replay.judging:run_recheck"),
    "compact": JobType("analytics.compaction:run_compaction", "index"),
    "detect_problems": JobType("problems.detection:run_detection", "index"),
    "run_evaluator": JobType("evaluators.runs:advance_runs", "index"),
    "retrain_evaluator": JobType("evaluators.learned_training:retrain_if_needed", "index"),
    "purge_evaluator": JobType("evaluators.management:purge_evaluator", "index"),
    "grade_idle_conversations": JobType(
        "evaluators.idle_conversations:grade_idle_conversations", "index"
    ),
    "rebuild_index": JobType("analytics.rebuild:run_rebuild", "index"),
}

ConcurrencyGroup = tuple[str, str, str]


class Job(Struct, frozen=True):
    """A background job.

    It contains only ids, because jobs appear in SQS messages and Step Functions history.
    """

    tenant: str
    kind: JobKind
    subject: str

    @property
    def concurrency_group(self) -> ConcurrencyGroup:
        """The group key of this job. Jobs in different groups do not block each other."""
        is_per_subject = JOB_TYPES[self.kind].is_grouped_by_subject
        return self.tenant, self.kind, self.subject.partition("/")[0] if is_per_subject else ""
