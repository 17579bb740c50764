"""Reads the operator's Agent Skills. `builtin/skills.py` gives them to the model."""
