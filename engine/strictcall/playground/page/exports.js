// What can be taken away: the prompt, the request as code, and an accuracy case.

const TYPED_BY_THE_SDK = ["model", "messages", "tools", "tool_choice", "response_format", "temperature", "max_tokens"];
const PYTHON_WORDS = { true: "True", false: "False", null: "None" };

function openSheet({ title, note, text, action = "Copy", act = copySheet }) {
  byId("sheet-title").textContent = title;
  byId("sheet-hint").textContent = note;
  byId("sheet-status").textContent = "";
  Object.assign(byId("sheet-text"), { value: text, readOnly: act === copySheet });
  byId("sheet-action").textContent = action;
  byId("sheet-action").onclick = async () => (byId("sheet-status").textContent = await act(byId("sheet-text")));
  byId("sheet").showModal();
  byId("sheet-text").scrollTop = 0;
}

async function copySheet(box) {
  try {
    await navigator.clipboard.writeText(box.value);
    return "Copied.";
  } catch {
    // Over plain HTTP, only a page on loopback has a clipboard.
    box.focus();
    box.select();
    return "The browser keeps its clipboard from this page. The text is selected for you to copy.";
  }
}

function showPrompt(text) {
  openSheet({ title: "Prompt", note: "What the model read, after its chat template.", text });
}

function showQuestions(questions) {
  const parts = questions.map(({ prompt, output }, index) => `── Question ${index + 1} ──\n${prompt}\n\n── Answer ──\n${output}`);
  openSheet({ title: "Questions", note: "Each retry, and each check of a revision.", text: parts.join("\n\n") });
}

function requestActions({ explain, ...request }) {
  const note = client.key ? "It reads your key from the variable API_KEY." : "";
  return [
    button("curl", () => openSheet({ title: "The request, for curl", note, text: asCurl(request) })),
    button("Python", () => openSheet({ title: "The request, in Python", note, text: asPython(request) })),
  ];
}

// JSON leaves these controls raw, and a terminal takes them for keys: DEL would erase a quote.
const pastable = (json) =>
  json.replace(/[\x7f-\x9f]/g, (control) => `\\u00${control.charCodeAt(0).toString(16)}`);

function asCurl(request) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const lines = [
    `curl ${quoted(`${BASE}/v1/chat/completions`)}`,
    "-H 'Content-Type: application/json'",
    client.key && '-H "Authorization: Bearer $API_KEY"',
    `-d ${quoted(pastable(pretty(request)))}`,
  ];
  return lines.filter(Boolean).join(" \\\n  ");
}

function asPython(request) {
  const literal = (value) =>
    pastable(JSON.stringify(value, null, 4))
      .replace(/"(?:[^"\\]|\\.)*"|true|false|null/gs, (word) => PYTHON_WORDS[word] ?? word)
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

// A case has function tools, and no rule for the answer.
const fitsACase = (request) =>
  !request.response_format && (request.tools ?? []).every((tool) => tool.type === "function");

function asCase({ messages, tools = [] }, reply) {
  const expected = reply.calls.map((call) => ({ name: call.name, arguments: parseExactly(call.arguments) }));
  const { keyword, wanted = null } = declinedIn(reply) ?? {};
  const isInSchema = wanted !== null && settingsOf(keyword, tools).length > 0;
  const forbidden = keyword === "name" ? { keyword } : isInSchema ? { value: wanted, keyword } : undefined;
  return { expected, forbidden, messages, tools };
}

function showCase(request, reply) {
  openSheet({
    title: "An accuracy case",
    note:
      "It expects what the strict side did, so correct it if that was wrong. " +
      "Then run: strictcall bench accuracy --cases case.jsonl",
    text: pretty(asCase(request, reply)),
    action: "Save case.jsonl",
    act: saveCase,
  });
}

function saveCase(box) {
  let line;
  try {
    line = `${JSON.stringify(parseExactly(box.value))}\n`;
  } catch (error) {
    return `Not saved, since this is not JSON: ${error.message}`;
  }
  const href = URL.createObjectURL(new Blob([line], { type: "application/jsonl" }));
  element("a", { href, download: "case.jsonl" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  return "Saved.";
}
