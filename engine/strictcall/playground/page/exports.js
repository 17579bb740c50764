// What can be copied: the prompt, and the request as code.

const TYPED_BY_THE_SDK = ["model", "messages", "tools", "tool_choice", "response_format", "temperature", "max_tokens"];
const PYTHON_WORDS = { true: "True", false: "False", null: "None" };

function showPrompt(text) {
  openSheet({ title: "Prompt", note: "What the model read, after its chat template.", text });
}

function showQuestions(questions) {
  const parts = questions.map(({ prompt, output }, index) => `── Question ${index + 1} ──\n${prompt}\n\n── Answer ──\n${output}`);
  openSheet({ title: "Questions", note: "Each retry, and each check of a revision.", text: parts.join("\n\n") });
}

const keyNote = () => (client.key ? "It reads your key from the variable API_KEY." : "");

function requestActions({ explain, ...request }) {
  const note = keyNote();
  return [
    button("curl", () => openSheet({ title: "The request, for curl", note, text: asCurl(request) })),
    button("Python", () => openSheet({ title: "The request, in Python", note, text: asPython(request) })),
  ];
}

// JSON leaves these controls raw, and a terminal takes them for keys: DEL would erase a quote.
const pastable = (json) =>
  json.replace(/[\x7f-\x9f]/g, (control) => `\\u00${control.charCodeAt(0).toString(16)}`);

const shellWord = (text) => (/^[\w./:-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

// Linux passes a program no word of more than 128 KiB, and a character takes up to 3 bytes here.
const MOST_WORD_LENGTH = 40_000;

function asCurl(request) {
  const body = pastable(pretty(request));
  const lines = [
    `curl ${shellWord(`${BASE}/v1/chat/completions`)}`,
    "-H 'Content-Type: application/json'",
    client.key && '-H "Authorization: Bearer $API_KEY"',
    body.length > MOST_WORD_LENGTH ? `--data-binary @- <<'JSON'\n${body}\nJSON\n` : `-d ${shellWord(body)}`,
  ];
  return lines.filter(Boolean).join(" \\\n  ");
}

function asPython(request) {
  const literal = (value) =>
    pastable(JSON.stringify(value, null, 4))
      .replace(/"[^"\\]*(?:\\.[^"\\]*)*"|true|false|null/gs, (word) => PYTHON_WORDS[word] ?? word)
      .replaceAll("\n", "\n    ");
  const fields = Object.entries(request);
  const typed = fields.filter(([name]) => TYPED_BY_THE_SDK.includes(name));
  const others = fields.filter((field) => !typed.includes(field));
  if (others.length) typed.push(["extra_body", Object.fromEntries(others)]);
  return [
    ...(client.key ? ["import os", ""] : []),
    "from openai import OpenAI",
    "",
    `client = OpenAI(base_url=${literal(`${BASE}/v1`)}, api_key=${client.key ? 'os.environ["API_KEY"]' : '"none"'})`,
    "reply = client.chat.completions.create(",
    ...typed.map(([name, value]) => `    ${name}=${literal(value)},`),
    ")",
    "print(reply.choices[0].message)",
    "",
  ].join("\n");
}
