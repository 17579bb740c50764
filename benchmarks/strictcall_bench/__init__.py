"""Benchmarks, which reach each server over HTTP."""
