"""Tests that need vLLM to take a GPU's code path, which a process can set up only once.

`test_gpu_path.py` runs each `check_` file here in a pytest of its own.
"""
