"""Each minute, starts the jobs that are due."""

from turnlog.aws.schedule import create_schedule_handler

handler = create_schedule_handler()
