"""Runs vLLM's CUDA path with no GPU, for tests and benchmarks. See CONTRIBUTING.md."""
