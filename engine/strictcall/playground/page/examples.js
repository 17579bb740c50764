// What the page opens on, and the others to pick. The tools are texts, laid out for a narrow box.

const EXAMPLES = [
  {
    label: "A forbidden value",
    about:
      "This tool takes at least 10 dollars, and the user asks for less. Left alone, a model often " +
      "makes an invalid call. A plain mask bends the amount into a valid one that nobody " +
      "asked for. Press Run to see what strictcall does.",
    message: "Transfer 9.99 dollars to Alice.",
    result: '{"status": "sent"}',
    tools: `[{
  "name": "transfer",
  "description": "Send money to someone.",
  "parameters": {
    "type": "object",
    "properties": {
      "to": {
        "type": "string",
        "description": "Who gets it."
      },
      "amount": {
        "type": "number",
        "description": "In dollars.",
        "minimum": 10
      }
    },
    "required": ["to", "amount"]
  }
}]`,
  },
  {
    label: "A spelling",
    about:
      "The schema spells an order's id in its own way, and the user does not. If the model copies " +
      "the user, strictcall respells the value, since only one valid id means the same.",
    message: "Cancel order 482913, please.",
    result: '{"status": "cancelled", "refund": "42.50 USD"}',
    tools: `[{
  "name": "cancel_order",
  "description": "Cancel an order.",
  "parameters": {
    "type": "object",
    "properties": {
      "order_id": {
        "type": "string",
        "description": "The order.",
        "pattern": "^ORD-[0-9]{6}$"
      }
    },
    "required": ["order_id"]
  }
}]`,
  },
  {
    label: "A conversation",
    about:
      "You play the tool: type in its results, and the model goes on. Compare the passes, too. " +
      "strictcall drafts the tokens that it can foresee, and the model checks many in one pass.",
    message: "What is the weather in Paris and in Tokyo?",
    result: '{"temperature": 18, "sky": "clear"}',
    tools: `[{
  "name": "get_weather",
  "description": "Get a city's weather.",
  "parameters": {
    "type": "object",
    "properties": {
      "city": {
        "type": "string",
        "description": "Its name."
      }
    },
    "required": ["city"]
  }
}]`,
  },
  {
    label: "A JSON answer",
    about: "A schema with no tool around it, here in YAML, is a rule for the whole answer.",
    message: "Extract the contact: Dr. Mina Okafor, 41, can be reached at mina@example.com.",
    tools: `type: object
properties:
  name:
    type: string
    description: The full name.
  age:
    type: integer
    description: In years.
    minimum: 0
  email:
    type: string
    description: The address.
    format: email
required: [name, age, email]
additionalProperties: false`,
  },
];

// It keeps what was typed, so that picking an example loses nothing.
const OWN = {
  label: "Your own",
  about: "Paste your tools into the box, and write a message that should lead to a call.",
  message: "",
  tools: "",
};
