"""Tool loops as each framework's own guide writes them. Runs in .venv/tools.

`frameworks.py URL KEY NAME` asks for the weather. With tasks after it, it does those with `note`.
"""

import asyncio
import json
import sys

from notes import note

URL, KEY, MODEL, QUESTION = *sys.argv[1:3], "test-model", "What is the weather in Oslo?"


def stay_on_loopback(event, arguments):
    """Some frameworks download files as they start. They are told not to, and this makes sure."""
    address = arguments[1] if event == "socket.connect" else arguments
    is_remote = isinstance(address, tuple) and address[:1] not in [("127.0.0.1",), (b"127.0.0.1",)]
    if event in ("socket.connect", "socket.getaddrinfo") and is_remote:
        raise PermissionError(f"a test may not reach {address[0]}")


sys.addaudithook(stay_on_loopback)


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return f"It is 3 degrees in {city}."


def langchain(tool=get_weather, question=QUESTION):
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_google_genai import ChatGoogleGenerativeAI
    from langchain_openai import ChatOpenAI

    for model in [
        ChatOpenAI(model=MODEL, base_url=f"{URL}/v1", api_key=KEY),
        ChatOpenAI(model=MODEL, base_url=f"{URL}/v1", api_key=KEY, use_responses_api=True),
        ChatAnthropic(model=MODEL, base_url=URL, api_key=KEY),
        ChatGoogleGenerativeAI(model=MODEL, base_url=URL, api_key=KEY),
    ]:
        state = create_agent(model, [tool]).invoke({"messages": [("user", question)]})
        yield state["messages"][-1].text


def impatient_langchain_chat(**options):
    """It gives up on a stream after 8 seconds with no chunk. Only its async calls have a limit."""
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    options |= {"streaming": True, "stream_chunk_timeout": 8}
    model = ChatOpenAI(model=MODEL, base_url=f"{URL}/v1", api_key=KEY, **options)
    try:
        run = create_agent(model, [get_weather]).ainvoke({"messages": [("user", QUESTION)]})
        yield asyncio.run(run)["messages"][-1].text
    except TimeoutError as error:
        yield type(error).__name__


def impatient_langchain_responses():
    return impatient_langchain_chat(use_responses_api=True)


def openai_agents(tool=get_weather, question=QUESTION):
    import agents
    from openai import AsyncOpenAI

    async def run(kind):
        model = kind(MODEL, AsyncOpenAI(base_url=f"{URL}/v1", api_key=KEY))
        agent = agents.Agent("assistant", model=model, tools=[agents.function_tool(tool)])
        result = agents.Runner.run_streamed(agent, question)
        async for _ in result.stream_events():
            pass
        return result.final_output

    for kind in (agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel):
        yield asyncio.run(run(kind))


def pydantic_ai(tool=get_weather, question=QUESTION):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.google import GoogleProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    for kind, provider, url in [
        (OpenAIChatModel, OpenAIProvider, f"{URL}/v1"),
        (OpenAIResponsesModel, OpenAIProvider, f"{URL}/v1"),
        (AnthropicModel, AnthropicProvider, URL),
        (GoogleModel, GoogleProvider, URL),
    ]:
        model = kind(MODEL, provider=provider(base_url=url, api_key=KEY))
        yield Agent(model, tools=[tool]).run_sync(question).output


def tool_runner():
    from anthropic import Anthropic, beta_tool

    messages = Anthropic(base_url=URL, api_key=KEY).beta.messages
    for stream in (False, True):
        runner = messages.tool_runner(
            model=MODEL,
            max_tokens=200,
            tools=[beta_tool(get_weather)],
            messages=[{"role": "user", "content": QUESTION}],
            stream=stream,
        )
        yield runner.until_done().content[-1].text


def litellm():
    import litellm

    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools = [{"type": "function", "function": {"name": "get_weather", "parameters": city}}]

    def ask(messages, stream, **request):
        reply = litellm.completion(messages=messages, tools=tools, stream=stream, **request)
        return (litellm.stream_chunk_builder(list(reply)) if stream else reply).choices[0].message

    for provider, path, fields in [
        ("hosted_vllm", "/v1", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        ("openai", "/v1", {}),
        ("openai/responses", "/v1", {}),
        ("anthropic", "", {}),
        ("gemini", "/v1beta", {}),
    ]:
        request = {"model": f"{provider}/{MODEL}", "api_base": URL + path, "api_key": KEY} | fields
        for stream in (False, True):
            messages = [{"role": "user", "content": QUESTION}]
            while (message := ask(messages, stream, **request)).tool_calls:
                messages.append(message)
                for call in message.tool_calls:
                    result = get_weather(**json.loads(call.function.arguments))
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
            yield message.content


def _llama_agent(kind, **options):
    from llama_index.llms.openai_like import OpenAILike

    async def run(streaming):
        llm = OpenAILike(model=MODEL, api_base=f"{URL}/v1", api_key=KEY, **options)
        return await kind(tools=[get_weather], llm=llm, streaming=streaming).run(QUESTION)

    return [asyncio.run(run(streaming)) for streaming in (False, True)]


def llama_index():
    from llama_index.core.agent.workflow import FunctionAgent

    return _llama_agent(FunctionAgent, is_chat_model=True, is_function_calling_model=True)


def llama_index_on_its_defaults():
    """It then writes the prompt itself, and asks for a raw completion."""
    from llama_index.core.agent.workflow import ReActAgent
    from llama_index.llms.openai_like import OpenAILike

    yield OpenAILike(model=MODEL, api_base=f"{URL}/v1", api_key=KEY).complete(QUESTION)
    yield from _llama_agent(ReActAgent, max_tokens=200)  # OpenAI's default of 16 would cut a step


def instructor():
    import instructor
    from anthropic import Anthropic
    from google import genai
    from instructor import Mode
    from openai import OpenAI
    from pydantic import BaseModel, Field

    class Place(BaseModel):
        city: str
        degrees: int = Field(le=60)

    openai = OpenAI(base_url=f"{URL}/v1", api_key=KEY)
    anthropic = Anthropic(base_url=URL, api_key=KEY)
    google = genai.Client(api_key=KEY, http_options={"base_url": URL})
    request = {"model": MODEL, "response_model": Place}
    for client, fields in [
        (instructor.from_openai(openai), {}),
        (instructor.from_openai(openai, mode=Mode.RESPONSES_TOOLS), {}),
        (instructor.from_anthropic(anthropic), {"max_tokens": 200}),
        (instructor.from_genai(google), {}),
        (instructor.from_openai(openai, mode=Mode.JSON), {}),
        (instructor.from_openai(openai, mode=Mode.JSON_SCHEMA), {}),
    ]:
        yield client.create(messages=[{"role": "user", "content": QUESTION}], **request, **fields)
    question = [{"role": "user", "content": QUESTION}]
    yield list(client.create_partial(messages=question, **request))[-1]


for arguments in [(note, task) for task in sys.argv[4:]] or [()]:
    for answer in globals()[sys.argv[3]](*arguments):
        print("answer:", answer)
