"""The call that a model wanted: read without masks, checked against its schema, and respelled
where a rule gives the one valid value that means the same."""
