"""Times strictcall against stock vLLM, on the same prompt ids. See docs/benchmarks.md."""
