"""Whether tools will be enforced: what `strictcall check` and the playground both say."""
