"""Writes each turn as a JSON export to the deployment's bucket or data directory."""

from turnlog.errors import InvalidInputError, NotFound
from turnlog.services.common.context import Context
from turnlog.services.conversations.archive_erasure import build_archive_path
from turnlog.services.push.batches import Batch
from turnlog.services.push.records import Destination
from turnlog.services.push.types.base import DestinationType, SendResult, Trial
from turnlog.services.turn_store.conversation_reader import find_conversation


class ArchiveDestination(DestinationType):
    name = "archive"
    title = "Archive"
    hint = "This deployment's own bucket or folder. Its files stay after the turns expire."
    has_address = False
    max_batch_bytes = 0  # one file per turn
    max_full_turn_bytes = 64 << 20  # the import size limit

    def validate_settings(self, context: Context, url: str | None, headers: dict[str, str]) -> None:
        if url:
            raise InvalidInputError(
                "url: must be omitted. An archive writes to the deployment's bucket or directory."
            )

    def send_batch(self, context: Context, destination: Destination, batch: Batch) -> SendResult:
        path = f"{build_archive_path(context.tenant, destination.name, *batch.path)}.json"
        context.deployment.files.write(path, [batch.body])
        try:
            if batch.conversation_id is not None:
                find_conversation(context, batch.conversation_id)
        except NotFound:
            # An erasure that ran concurrently with this delivery may have missed the file.
            context.deployment.files.delete([path])
            return SendResult("The conversation was deleted, or has expired.", is_rejected=True)
        return SendResult()

    def send_test(self, context: Context, destination: Destination) -> Trial:
        super().send_test(context, destination)
        directory = context.deployment.files.get_location(
            build_archive_path(context.tenant, destination.name)
        )
        return Trial(True, f"Wrote a test file under {directory}.")

    def check_connection(self, context: Context, destination: Destination) -> Trial:
        path = f"{build_archive_path(context.tenant, destination.name)}/check.json"
        context.deployment.files.write(path, [b"{}"])
        context.deployment.files.delete([path])
        return Trial(True, "A test file was written and deleted.")
