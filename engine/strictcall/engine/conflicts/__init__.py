"""What becomes of a call that the model firmly wants and the schema forbids.

`look` learns the whole call, `settler` respells, corrects or declines it, and `provenance` tells it
whose values they are. docs/contract.md states the rule.
"""
