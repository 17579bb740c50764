// A provider's web search and a turn after it, through the AI SDK, which validates every reply:
// `node ai_sdk_search.mjs TOOLS_FOLDER URL KEY IS_STREAMED`. It prints a line for each provider.
import { createRequire } from "node:module";

const [folder, url, apiKey, isStreamed] = process.argv.slice(2);
const require = createRequire(`${folder}/`);
const { generateText, streamText } = require("ai");
const openai = require("@ai-sdk/openai").createOpenAI({ baseURL: `${url}/v1`, apiKey });
const anthropic = require("@ai-sdk/anthropic").createAnthropic({ baseURL: `${url}/v1`, apiKey });
const ask = isStreamed === "True" ? streamText : generateText;
globalThis.AI_SDK_LOG_WARNINGS = false;

for (const [provider, search] of [
  [openai, openai.tools.webSearch({})],
  [anthropic, anthropic.tools.webSearch_20250305({ maxUses: 2 })],
]) {
  const settings = { model: provider("test-model"), tools: { web_search: search } };
  const messages = [{ role: "user", content: "What is the door code?" }];
  const first = await ask({ ...settings, messages });
  messages.push(...(await first.response).messages, { role: "user", content: "Thanks." });
  const second = await ask({ ...settings, messages });
  const [source] = await first.sources;
  console.log(JSON.stringify([source.url, await second.text]));
}
