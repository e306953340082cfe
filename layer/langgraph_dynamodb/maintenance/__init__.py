"""Resumable jobs: the orphan sweep, vector reconciliation and the index backfill."""
