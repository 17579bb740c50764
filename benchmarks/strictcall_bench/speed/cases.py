"""The speed benchmark's short prompts, written by a model. `turns.yaml` has the long ones."""

from __future__ import annotations

from typing import Any

from strictcall.conversation import Tool


def _tool(name: str, description: str, required: int, /, **properties: dict[str, Any]) -> Tool:
    """The first `required` properties are required."""
    schema = {"type": "object", "properties": properties, "required": list(properties)[:required]}
    return Tool(name, description, schema)


def _of(kind: str, description: str, **more: Any) -> dict[str, Any]:
    return {"type": kind, "description": description, **more}


WEATHER = _tool(
    "get_weather",
    "Get the current weather in a city.",
    1,
    city=_of("string", "The city's name."),
    unit=_of("string", "The temperature unit.", enum=["celsius", "fahrenheit"]),
)
CURRENCY = _tool(
    "convert_currency",
    "Convert an amount between two currencies.",
    3,
    amount=_of("number", "The amount to convert.", minimum=0),
    from_currency=_of("string", "The ISO code to convert from."),
    to_currency=_of("string", "The ISO code to convert to."),
)
FLIGHTS = _tool(
    "search_flights",
    "Find flights between two cities.",
    3,
    origin=_of("string", "The city of departure."),
    destination=_of("string", "The city of arrival."),
    date=_of("string", "The day of travel, as YYYY-MM-DD."),
    passengers=_of("integer", "How many people travel.", minimum=1, maximum=9),
    cabin=_of("string", "The cabin class.", enum=["economy", "business", "first"]),
)
EMAIL = _tool(
    "send_email",
    "Send an email.",
    3,
    to=_of("string", "The recipient's address."),
    subject=_of("string", "The subject line.", maxLength=120),
    body=_of("string", "The message."),
)
READ_FILE = _tool(
    "read_file",
    "Read a text file.",
    1,
    path=_of("string", "The file's path."),
    max_lines=_of("integer", "Read only this many lines.", minimum=1),
)
SEARCH_FILES = _tool(
    "search_files",
    "Search a folder's files for a text.",
    2,
    folder=_of("string", "The folder to search."),
    text=_of("string", "The text to find."),
    case_sensitive=_of("boolean", "Whether case matters."),
)
ISSUE = _tool(
    "create_issue",
    "Open an issue in a repository.",
    2,
    repository=_of("string", "The repository, as owner/name."),
    title=_of("string", "The issue's title."),
    labels=_of("array", "Labels to add.", items={"type": "string"}),
)
LOAN = _tool(
    "monthly_payment",
    "Calculate the monthly payment on a loan.",
    3,
    principal=_of("number", "The amount borrowed."),
    annual_rate=_of("number", "The yearly interest, in percent."),
    years=_of("integer", "The loan's length."),
)
ORDER = _tool(
    "place_order",
    "Order a product for delivery.",
    3,
    product=_of("string", "What to order."),
    quantity=_of("integer", "How many.", minimum=1),
    address=_of(
        "object",
        "Where to deliver.",
        properties={"street": {"type": "string"}, "city": {"type": "string"}},
        required=["street", "city"],
    ),
)

CASES = [
    ("What is the weather in Lisbon, in celsius?", [WEATHER]),
    ("What is the weather in Oslo and in Buenos Aires?", [WEATHER]),
    ("How much is 250 euros in Japanese yen?", [WEATHER, CURRENCY]),
    ("Find business flights from Madrid to Toronto on 2027-03-14 for 2 passengers.", [FLIGHTS]),
    (
        "Email dana@example.com with the subject 'Budget review' and the message "
        "'Could we move the review to Thursday morning?'",
        [EMAIL],
    ),
    ("Show me the first 40 lines of /var/log/nginx/error.log", [SEARCH_FILES, READ_FILE]),
    ("Search the folder src/server for the text 'timeout'.", [READ_FILE, SEARCH_FILES]),
    ("Open an issue in acme/billing titled 'Totals are rounded twice', labelled bug.", [ISSUE]),
    ("I am borrowing 320000 at 4.5 percent for 25 years. What will I pay a month?", [LOAN]),
    ("Order 3 desk lamps for delivery to 12 Harbour Street in Bristol.", [ORDER]),
]

CHATS = [
    "Write a long story about a lighthouse keeper.",
    "Explain in detail how bread rises, step by step.",
    "Describe the four seasons in a mountain village, at length.",
    "Write an essay on why cities are built near rivers.",
]

# Never timed. A call and some prose, so that a server has run passes with and without drafts.
WARM_UP = [
    (
        "Email facilities@example.com with the subject 'Lift out of order' and the message "
        "'The east lift has been stuck on the fourth floor since noon. Please send someone.'",
        [EMAIL],
    ),
    ("Tell me how paper was first made.", []),
]
