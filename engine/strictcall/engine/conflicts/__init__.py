"""What becomes of a call that the model wants and the schema forbids. The server edits none.

    continuation  lets the model finish its reply unmasked, and `wanted` reads its calls
    diagnosis     finds each call's faults, after the few lossless respellings
    policy        chooses the next step: deliver, tell the model, bend or decline
    retry         shows the model its calls' results, and `check` asks it about a revision
    settlement    puts the revisions in their places, and writes the report

docs/contract.md states the rules.
"""
