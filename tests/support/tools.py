"""Tools that the tests share."""


def tool(name, properties=None, required=None, **more):
    """Every property is required, unless `required` says otherwise."""
    if properties is None:
        return {"type": "function", "function": {"name": name}}
    required = list(properties) if required is None else required
    schema = {"type": "object", "properties": properties, "required": required, **more}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def schema_of(tools, name):
    (function,) = [t["function"] for t in tools if t["function"]["name"] == name]
    return function.get("parameters", {"const": {}})


STRING, INTEGER = {"type": "string"}, {"type": "integer"}
WEATHER = tool("get_weather", {"city": STRING, "unit": {"enum": ["c", "f"]}}, ["city"])
SAVE = tool("save", {"text": STRING})
NOW = tool("now")

_NODE = {
    "type": "object",
    "properties": {
        "label": {"type": "string", "maxLength": 4},
        "children": {"type": "array", "items": {"$ref": "#/$defs/node"}, "maxItems": 2},
    },
    "required": ["label"],
}
VARIED = [
    WEATHER,
    SAVE,
    NOW,
    tool(
        "numbers",
        {
            "small": {"type": "number", "exclusiveMinimum": 0, "maximum": 1e-3},
            "count": {"type": "integer", "minimum": -5, "exclusiveMaximum": 120},
            "any": {"type": ["number", "null"]},
        },
    ),
    tool("tree", {"root": {"$ref": "#/$defs/node"}}, **{"$defs": {"node": _NODE}}),
    tool(
        "lists",
        {
            "tags": {"type": "array", "items": {"enum": ["北京", 'a"b', 7, None]}, "minItems": 2},
            "code": {"type": "string", "minLength": 3, "maxLength": 6},
        },
    ),
    tool(
        "shapes",
        {
            "shape": {
                "anyOf": [
                    {
                        "properties": {"kind": {"const": "dot"}},
                        "required": ["kind"],
                        "type": "object",
                    },
                    {
                        "type": "object",
                        "properties": {"kind": {"const": "box"}, "side": INTEGER},
                        "required": ["kind", "side"],
                    },
                ]
            },
            "fixed": {"const": {"a": [1, True]}},
        },
        ["shape"],
    ),
    tool(
        "codes",
        {
            "day": {"type": "string", "format": "date"},
            "ids": {
                "type": "array",
                "items": {"type": "string", "pattern": r"^(\d{1,3}|k:[a-z]{1,4})$"},
                "uniqueItems": True,
                "minItems": 2,
            },
            "price": {"type": "number", "multipleOf": 0.25, "minimum": 0, "maximum": 50},
        },
        ["day"],
        oneOf=[{"required": ["ids"]}, {"required": ["price"]}],
    ),
    tool("maps", {"scores": {"type": "object", "additionalProperties": INTEGER}, "free": {}}),
]
