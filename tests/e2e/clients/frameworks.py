"""Tool loops as each framework's own guide writes them. Runs in .venv/tools, with URL and KEY."""

import asyncio
import sys

URL, KEY, MODEL, QUESTION = *sys.argv[1:3], "test-model", "What is the weather in Oslo?"


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return f"It is 3 degrees in {city}."


def langchain():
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
        state = create_agent(model, [get_weather]).invoke({"messages": [("user", QUESTION)]})
        yield state["messages"][-1].text


def openai_agents():
    import agents
    from openai import AsyncOpenAI

    async def run(kind):
        model = kind(MODEL, AsyncOpenAI(base_url=f"{URL}/v1", api_key=KEY))
        agent = agents.Agent("weather", model=model, tools=[agents.function_tool(get_weather)])
        result = agents.Runner.run_streamed(agent, QUESTION)
        async for _ in result.stream_events():
            pass
        return result.final_output

    for kind in (agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel):
        yield asyncio.run(run(kind))


def pydantic_ai():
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
        yield Agent(model, tools=[get_weather]).run_sync(QUESTION).output


for answer in globals()[sys.argv[3]]():
    print("answer:", answer)
