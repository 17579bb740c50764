"""The tools of the constraint suite."""

from __future__ import annotations

from typing import Any

from strictcall_bench.accuracy.cases import Function, Json

TEXT, FLAG = {"type": "string"}, {"type": "boolean"}


def _object(*optional: str, **properties: Json) -> Json:
    required = [key for key in properties if key not in optional]
    return {"type": "object", "properties": properties, "required": required}


def _tool(name: str, description: str, /, *optional: str, **properties: Json) -> Function:
    return Function(name=name, description=description, parameters=_object(*optional, **properties))


def _enum(*values: Any) -> Json:
    return {"type": "string" if isinstance(values[0], str) else "integer", "enum": list(values)}


def _between(least: float, most: float, description: str, kind: str = "integer") -> Json:
    return {"type": kind, "minimum": least, "maximum": most, "description": description}


def _text(description: str, **keywords: str) -> Json:
    return {"type": "string", "description": description, **keywords}


def _list(items: Json, **keywords: Any) -> Json:
    return {"type": "array", "items": items, "minItems": 1, **keywords}


_PLACE = _object(city=TEXT, zip=_text("The postal code.", pattern="^[0-9]{5,6}$"))
_DATE = _text("A calendar date.", format="date")

SHIP = _tool(
    "ship_parcel",
    "Send a parcel.",
    recipient=_object(name=TEXT, address=_PLACE),
    weight_kg={"type": "number", "exclusiveMinimum": 0},
)
CART = _tool(
    "add_to_cart",
    "Put products in the cart.",
    items=_list(_object(product=TEXT, quantity=_between(1, 99, "How many."))),
)
DEPLOY = _tool(
    "deploy_service",
    "Deploy a service.",
    service=TEXT,
    spec=_object(
        replicas=_between(1, 50, "Copies to run."),
        limits=_object(cpus=_between(1, 64, "Cores."), memory_gb=_between(1, 512, "Memory.")),
    ),
)
TICKET = _tool(
    "open_ticket",
    "Open a support ticket.",
    team=_enum("billing", "network", "hardware", "accounts"),
    priority=_enum("low", "normal", "high", "urgent"),
)
COFFEE = _tool(
    "order_coffee",
    "Order a coffee.",
    drink=_enum("espresso", "latte", "americano", "flat_white"),
    size=_enum("S", "M", "L"),
    iced=FLAG,
)
TRANSLATE = _tool(
    "set_language", "Set the interface language.", language=_enum("en", "zh", "de", "fr", "ja")
)
GRANT = _tool(
    "grant_access",
    "Give a user permissions.",
    user=TEXT,
    permissions=_list(_enum("read", "write", "delete", "share"), uniqueItems=True),
)
VOLUME = _tool("set_volume", "Set the speaker's volume.", percent=_between(0, 100, "The level."))
OPACITY = _tool(
    "set_opacity",
    "Set a layer's opacity.",
    layer=_between(1, 20, "The layer's number."),
    opacity=_between(0, 1, "0 is invisible and 1 is solid.", "number"),
)
TIMER = _tool("start_timer", "Start a timer.", seconds=_between(1, 86400, "Its length in seconds."))
RATE = _tool("rate_movie", "Rate a movie.", title=TEXT, stars=_between(1, 5, "Whole stars."))
THERMOSTAT = _tool(
    "set_thermostat",
    "Set the heating.",
    celsius=_between(10, 30, "The target.", "number") | {"multipleOf": 0.5},
)
FLIGHT = _tool(
    "flight_status",
    "Look up a flight.",
    flight=_text("The flight number, such as BA249.", pattern="^[A-Z]{2}[0-9]{1,4}$"),
)
COLOUR = _tool(
    "set_colour", "Set the lamp's colour.", hex=_text("Such as #1a2b3c.", pattern="^#[0-9a-f]{6}$")
)
DIAL = _tool(
    "call_number",
    "Place a phone call.",
    number=_text("A plus sign and digits only.", pattern="^\\+[0-9]{8,15}$"),
)
RELEASE = _tool(
    "tag_release",
    "Tag a release.",
    version=_text("Such as v1.0.0.", pattern="^v[0-9]+\\.[0-9]+\\.[0-9]+$"),
)
RATES = _tool(
    "exchange_rate",
    "Get an exchange rate.",
    base=_text("An ISO currency code.", pattern="^[A-Z]{3}$"),
    quote=_text("An ISO currency code.", pattern="^[A-Z]{3}$"),
)
HOTEL = _tool("book_room", "Book a hotel room.", check_in=_DATE, check_out=_DATE)
REMIND = _tool("schedule_backup", "Schedule a backup.", at=_text("When.", format="date-time"))
ALARM = _tool(
    "set_alarm",
    "Set an alarm.",
    time=_text("On a 24-hour clock, as HH:MM.", pattern="^([01][0-9]|2[0-3]):[0-5][0-9]$"),
)
SALES = _tool("daily_sales", "Get one day's sales.", day=_DATE)

_ID = {"type": "integer", "minimum": 1}
OFFICE = [
    _tool(f"{verb}_{noun}", f"{verb.capitalize()} {article} {noun}.", **{f"{noun}_id": _ID})
    for article, noun, verbs in [
        ("an", "invoice", ("get", "pay", "void", "resend")),
        ("an", "order", ("get", "cancel", "refund", "track")),
        ("a", "user", ("get", "suspend", "restore", "delete")),
        ("a", "server", ("start", "stop", "restart", "snapshot")),
        ("a", "ticket", ("get", "close", "reopen", "escalate")),
        ("a", "report", ("get", "print", "archive", "publish")),
    ]
    for verb in verbs
]
