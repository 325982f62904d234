"""The parts of evaluators that the indexer needs: their records, types and subjects."""
