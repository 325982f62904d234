"""Compacts and rebuilds the analytics index, and retries batches that the indexer failed."""

from turnlog.aws.indexing import create_index_worker_handler

handler = create_index_worker_handler()
