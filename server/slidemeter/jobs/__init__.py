"""Durable jobs: their store, uploads, tokens and workers."""
