"""A tool loop through the official OpenAI SDK. Start a server with `make run`, then:

.venv/bin/python examples/weather.py [BASE_URL]
"""

import json
import os
import sys

from openai import OpenAI

QUESTIONS = ["What is the weather in Beijing and in Shanghai?", "北京和上海的天气怎么样？"]
MAX_ROUNDS = 5

GET_WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Get the current weather in a city.",
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "The name of the city."},
                "unit": {"type": "string", "enum": ["celsius", "fahrenheit"]},
            },
            "required": ["city"],
        },
    },
}


def get_weather(city, unit="celsius"):
    """Made-up readings, in place of a weather service."""
    celsius, sky = (18, "sunny") if city in ("Beijing", "北京") else (24, "rainy")
    temperature = celsius if unit == "celsius" else round(celsius * 1.8 + 32)
    return {"city": city, "temperature": temperature, "unit": unit, "sky": sky}


def ask(client, question):
    """Runs the loop until the model answers in text, and returns the whole conversation."""
    model = client.models.list().data[0].id
    messages = [{"role": "user", "content": question}]
    for _ in range(MAX_ROUNDS):
        completion = client.chat.completions.create(
            model=model, messages=messages, tools=[GET_WEATHER], tool_choice="auto", temperature=0
        )
        message = completion.choices[0].message
        messages.append(message)
        if not message.tool_calls:
            print(f"< {message.content}\n")
            return messages
        for call in message.tool_calls:
            # No need to check the arguments: they satisfy the schema.
            result = json.dumps(
                get_weather(**json.loads(call.function.arguments)), ensure_ascii=False
            )
            print(f"  {call.function.name}({call.function.arguments}) -> {result}")
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    raise RuntimeError(f"no answer after {MAX_ROUNDS} rounds")


if __name__ == "__main__":
    base_url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000/v1"
    client = OpenAI(base_url=base_url, api_key=os.environ.get("API_KEY", "none"))
    for question in QUESTIONS:
        print(f"> {question}")
        ask(client, question)
