"""Durable jobs: their intake, store, revisions, outbox and workers."""
