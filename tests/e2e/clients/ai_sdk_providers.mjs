// A tool loop and then a typed answer, through each of the AI SDK's providers that fits:
// `node ai_sdk_providers.mjs TOOLS_FOLDER URL IS_STREAMED`. It prints a line for each provider.
import { createRequire } from "node:module";

const [folder, url, isStreamed] = process.argv.slice(2);
const require = createRequire(`${folder}/`);
const { generateText, streamText, stepCountIs, tool, Output } = require("ai");
const { createOpenAI } = require("@ai-sdk/openai");
const { createOpenAICompatible } = require("@ai-sdk/openai-compatible");
const { createAnthropic } = require("@ai-sdk/anthropic");
const { createGoogleGenerativeAI } = require("@ai-sdk/google");
const { z } = require("zod");

globalThis.AI_SDK_LOG_WARNINGS = false;
const settings = { baseURL: `${url}/v1`, apiKey: process.env.KEY };
const providers = [
  createOpenAI(settings).responses,
  createOpenAI(settings).chat,
  createOpenAICompatible({ ...settings, name: "strictcall", supportsStructuredOutputs: true }),
  createAnthropic(settings),
  createGoogleGenerativeAI(settings),
];
const weather = tool({
  inputSchema: z.object({ city: z.string() }),
  execute: ({ city }) => `It is 3 degrees in ${city}.`,
});
const ask = JSON.parse(isStreamed) ? streamText : generateText;
const providerOptions = { anthropic: { structuredOutputMode: "outputFormat" } };

for (const provider of providers) {
  const model = provider("test-model");
  const messages = [{ role: "user", content: "What is the weather in Oslo?" }];
  const loop = await ask({ model, messages, tools: { weather }, stopWhen: stepCountIs(3) });
  messages.push(...(await loop.response).messages, { role: "user", content: "As JSON." });
  const output = Output.object({ schema: z.object({ degrees: z.number().int().max(60) }) });
  const typed = await ask({ model, messages, output, providerOptions });
  console.log(JSON.stringify({ text: await loop.text, output: await typed.output }));
}
