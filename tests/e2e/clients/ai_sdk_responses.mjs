// One job through Vercel's AI SDK, with reasoning and the tools that a client runs:
// `node ai_sdk_responses.mjs TOOLS_FOLDER OPTIONS_AS_JSON`. The tools only note their input.
import { createRequire } from "node:module";

const require = createRequire(`${process.argv[2]}/`);
const { generateText, stepCountIs, streamText } = require("ai");
const { createOpenAI } = require("@ai-sdk/openai");

const { url, stream, store } = JSON.parse(process.argv[3]);
const openai = createOpenAI({ baseURL: `${url}/v1`, apiKey: process.env.KEY });
const ran = [];
const noting = (result) => ({
  execute: async ({ action, operation }) => (ran.push(action ?? operation), result),
});
const chunk = { stdout: "From the shell.", stderr: "", outcome: { type: "exit", exitCode: 0 } };
const tools = {
  shell: openai.tools.shell(noting({ output: [chunk] })),
  local_shell: openai.tools.localShell(noting({ output: "From the local shell." })),
  apply_patch: openai.tools.applyPatch(noting({ status: "completed", output: "Patched." })),
};
const request = {
  model: openai("test-model"),
  prompt: "Go.",
  tools,
  stopWhen: stepCountIs(5),
  providerOptions: { openai: { forceReasoning: true, reasoningSummary: "auto", store } },
};
const result = stream ? streamText(request) : await generateText(request);
const [text, reasoning] = [await result.text, await result.reasoningText];
console.log(JSON.stringify({ text, reasoning, ran }));
