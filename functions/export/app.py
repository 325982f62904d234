"""Exports traces and transcripts."""

from turnlog.aws.async_downloads import respond_with_async_download
from turnlog.aws.gateway import create_api_handler

handler = create_api_handler(["export"], respond_with_async_download)
