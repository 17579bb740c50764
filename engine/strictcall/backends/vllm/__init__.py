"""The vLLM backend, and every use of vLLM's internals. docs/architecture.md explains the seam."""
