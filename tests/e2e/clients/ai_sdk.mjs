// A chat through Vercel's AI SDK on its defaults: `node ai_sdk.mjs TOOLS_FOLDER OPTIONS_AS_JSON`.
// It prints a line for each prompt, and keeps the conversation in ./chat.json for the next run.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";

const require = createRequire(`${process.argv[2]}/`);
const { generateText, streamText } = require("ai");
const { createOpenAI } = require("@ai-sdk/openai");

const { url, prompts, stream, mcp, shell, approve = true, temperature } = JSON.parse(process.argv[3]);
const openai = createOpenAI({ baseURL: `${url}/v1`, apiKey: process.env.KEY });
// The SDK insists on a URL, which strictcall never uses.
const tools = {
  ...(mcp && { mcp: openai.tools.mcp({ serverUrl: url, ...mcp }) }),
  ...(shell && { shell: openai.tools.shell(shell) }),
};
const messages = existsSync("chat.json") ? JSON.parse(readFileSync("chat.json", "utf8")) : [];

async function turn() {
  let failure;
  const request = { model: openai("test-model"), messages, tools, temperature };
  const onError = ({ error }) => (failure ??= error.error ?? error);
  const result = stream ? streamText({ ...request, onError }) : await generateText(request);
  const content = await result.content;
  messages.push(...(await result.response).messages);
  if (failure) throw failure;
  const answers = content
    .filter((part) => part.type === "tool-approval-request")
    .map(({ approvalId }) => ({
      type: "tool-approval-response",
      approvalId,
      approved: approve,
      providerExecuted: true,
    }));
  if (answers.length) {
    messages.push({ role: "tool", content: answers });
    return turn();
  }
  const results = content.filter((part) => part.type === "tool-result");
  return { text: await result.text, results: results.map((part) => part.output.output) };
}

for (const content of prompts) {
  messages.push({ role: "user", content });
  console.log(JSON.stringify(await turn().catch((error) => ({ error: error.message }))));
}
writeFileSync("chat.json", JSON.stringify(messages));
