"""All of a model but its weights: its files, its chat template and its prompts."""
