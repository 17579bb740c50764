"""The `strictcall` command."""
