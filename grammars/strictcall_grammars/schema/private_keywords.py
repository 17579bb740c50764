"""The keywords that we add to a schema on its way to the normal form.

Compiling rewrites subschemas into other subschemas, and some of what it must say has no keyword in
JSON Schema. Most of these come from negation: a value fails `{"pattern": "^a"}` exactly when it
fits `{"type": ["string"], NOT_PATTERN: "^a"}`. A user can't write them, since the reader copies
only the keywords that it knows, and a validator ignores them.

Take `{"dependentRequired": {"card": ["cvv"]}}`, which asks for no `card` or else a `cvv`.
`branches` splits it in two, one branch with `{LACKS: Absent("card")}` and one with `{HAS:
Member("cvv", True)}`. Forty such rules would make 2**40 branches, so past a limit the choice is
left open as `{CLAUSE: [Absent("card"), Member("cvv", True)]}`, and the guard follows it while the
object is written. `Absent`, `Member`, `AnyMember` and `Tally` are in `negation`.
"""

from typing import Final

# Written by `reader`.

# A subschema that is enforced, but never relied on to make its owner fail. It holds what the author
# meant and a validator ignores: keywords from a later draft, and a discriminator's key.
ALSO: Final = "$also"
# True in a subschema that tests a value and does not describe it, as under `if` or `not`. Its
# `properties` never close an object to other keys.
IS_TEST: Final = "$test"
# "const" or "enum", in a subschema that spells out one of their arrays or objects. Those keywords
# evaluate no member, so its own must not count for `unevaluatedProperties` or `unevaluatedItems`.
STANDS_FOR: Final = "$standsFor"

# Written by `relaxation`.

RELAXED: Final = "$relaxed"  # the types of value that may fail this part in ways that no mask sees

# Written by `negation`.

NOT_ENUM: Final = "$notEnum"  # the value is none of these scalars
NOT_MULTIPLE_OF: Final = "$notMultipleOf"  # with 1, the number is not an integer
NOT_PATTERN: Final = "$notPattern"  # the string has no match
NOT_FORMAT: Final = "$notFormat"  # the string fits not even the format's widest reading
REPEATS: Final = "$repeats"  # two of the array's items are equal
TALLY: Final = "$tally"  # a `Tally`: like `contains`, but it can pass over the first items
# A list of conditions, of which the object meets at least one. It is a choice still to be made:
# `branches` resolves it to `HAS`, `LACKS` or `CLAUSE`.
ANY_CONDITION: Final = "$any"

# Written by `branches`, for `objects` and `members`.

HAS: Final = "$has"  # a `Member`, which the object has. Unlike `required`, it declares no key.
LACKS: Final = "$lacks"  # an `Absent`, whose key the object does not have
CLAUSE: Final = "$clause"  # conditions, of which the guard sees to it that one is met
# Keys that an `if` or a dependency speaks of. They count as declared whichever way it goes, so an
# object that is closed by default still takes them.
DECLARES: Final = "$declares"

# Written by `validator`, for itself and for messages.

PATTERN_RULE: Final = "$pattern"  # the index of the `TextRule` that checks this part's pattern
FORMAT_RULE: Final = "$format"  # likewise for its format, or for a text input's grammar
WRITTEN: Final = "$written"  # a subschema's keywords as its author gave them, where we changed them
