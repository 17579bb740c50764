"""Benchmarks: of servers, over HTTP, and of schema enforcement, in process."""
