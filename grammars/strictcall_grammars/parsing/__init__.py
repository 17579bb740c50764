"""Reads a reply's tokens back into reasoning, text and calls."""
