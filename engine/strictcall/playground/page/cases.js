// A turn as a case for `strictcall bench accuracy`, and the command that runs it.

// The request's fields that are in the case, or that the benchmark sets for itself.
const NOT_FOR_THE_COMMAND = ["model", "messages", "tools", "explain", "temperature", "max_tokens", "constrain"];

// A case has function tools, and no rule for the answer.
const fitsACase = (request) =>
  !request.response_format && (request.tools ?? []).every((tool) => tool.type === "function");

// What a case can say of a conflict. A value that was missing has nothing to forbid.
function forbiddenBy({ keyword, wanted }, request) {
  if (keyword === "name") return { keyword };
  const isValue = keyword !== "required" && settingsOf(keyword, schemasOf(request)).length > 0;
  return isValue ? { value: wanted, keyword } : undefined;
}

// The right outcome, with `expected` null where the reply does not show what that is.
function outcomeOf(request, reply) {
  const unmet = reply.conflicts.filter(({ outcome }) => ["declined", "nearest"].includes(outcome));
  const forbidden = unmet.map((conflict) => forbiddenBy(conflict, request)).find(Boolean);
  if (forbidden) return { expected: [], forbidden };
  if (unmet.length || reply.refusal || reply.finish === "length") return { expected: null };
  return { expected: reply.calls.map((call) => ({ name: call.name, arguments: parseExactly(call.arguments) })) };
}

// Each text has a name of its own. A browser would rename a second file of one name, and the
// command would then run the first.
const caseName = (text) => `case-${hashOf(text)}`;

function benchCommand(request, name) {
  const fields = Object.entries(request).filter(([field]) => !NOT_FOR_THE_COMMAND.includes(field));
  const words = [
    client.key && 'STRICTCALL_BENCH_API_KEY="$API_KEY"',
    `strictcall bench accuracy ${shellWord(request.model)} --url ${shellWord(`${BASE}/v1`)}`,
    ...fields.map(([field, value]) => `--field ${shellWord(pastable(`${field}=${JSON.stringify(value)}`))}`),
    `--cases ${name}.jsonl --out ${name}-results.jsonl`,
  ];
  return words.filter(Boolean).join(" ");
}

function showCase(request, reply) {
  const outcome = outcomeOf(request, reply);
  const nameOf = (text) => caseName(benchCommand(request, "") + text);
  const note = outcome.expected
    ? "It expects what the strict side did, so correct it if that was wrong."
    : 'The strict side did not show which calls are right, so fill in "expected".';
  openSheet({
    title: "An accuracy case",
    note: `${note} Save it, and run the command below in the folder that it went to. ${keyNote()}`,
    text: pretty({ category: "playground", ...outcome, messages: request.messages, tools: request.tools ?? [] }),
    action: "Save",
    save: (box, text) => saveCase(box, text, `${nameOf(box.value)}.jsonl`),
    commandFor: (text) => benchCommand(request, nameOf(text)),
  });
}

function saveCase(box, text, file) {
  let fields;
  try {
    fields = parseExactly(text);
  } catch (error) {
    return `Not saved, since this is not JSON: ${error.message}`;
  }
  if (!Array.isArray(fields?.turns ?? fields?.expected)) {
    return 'Not saved. Set "expected" to the right calls, as [{"name": …, "arguments": {…}}], or to [] for no call.';
  }
  const href = URL.createObjectURL(new Blob([`${JSON.stringify(fields)}\n`], { type: "application/jsonl" }));
  element("a", { href, download: file }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  box.defaultValue = box.value;
  return `Saved as ${file}.`;
}
