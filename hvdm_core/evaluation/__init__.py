"""Metrics, their reports, and the benchmark."""
