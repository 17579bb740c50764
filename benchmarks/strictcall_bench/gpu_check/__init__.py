"""The first hour on a new machine: the contract, drafts, and speed beside stock vLLM."""
