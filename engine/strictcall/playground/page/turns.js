// The conversation. Both sides get the same history, which goes on from the strict replies.

const session = {
  server: null, // what it serves, and what this key may ask of it
  example: null,
  turns: [], // each has the messages that it `added`, its `node`, and the strict `reply`
  running: null, // an AbortController
};

function assistantMessage({ content, refusal, reasoning, calls }) {
  const message = { role: "assistant", content: content + refusal };
  if (reasoning) message.reasoning_content = reasoning;
  if (calls.length) {
    message.tool_calls = calls.map(({ id, ...named }) => ({ id, type: "function", function: named }));
  }
  return message;
}

function otherFields() {
  try {
    const fields = parseExactly(byId("other-fields").value.trim() || "{}");
    if (pretty(fields).startsWith("{")) return fields;
  } catch {
    // The error below covers this too.
  }
  byId("settings-panel").open = true;
  throw new Error("In Settings, the other request fields must be one JSON object.");
}

function requestFor(turns, added, fields) {
  const system = byId("system").value.trim();
  const earlier = turns.flatMap((turn) => [...turn.added, ...(turn.reply ? [assistantMessage(turn.reply)] : [])]);
  const numberIn = (id) => (byId(id).value ? Number(byId(id).value) : undefined);
  const choice = byId("tool-choice").value;
  const request = {
    model: byId("model").value,
    messages: [...(system ? [{ role: "system", content: system }] : []), ...earlier, ...added],
    ...fields,
    tool_choice: fields.tools && choice !== "auto" ? choice : undefined,
    on_conflict: byId("on-conflict").value || undefined,
    temperature: numberIn("temperature"),
    max_tokens: numberIn("max-tokens"),
    explain: session.server.allows_explanations || undefined,
    ...otherFields(),
    n: undefined, // a card shows one choice
  };
  return Object.fromEntries(Object.entries(request).filter(([, value]) => value !== undefined));
}

// Throws what keeps a turn from starting.
async function prepared(turns, added) {
  if (!session.server && !(await connect())) throw new Error("Nothing was sent. See the note at the top.");
  const { text, report, error } = await checkTools();
  const refused = report?.tools.find((verdict) => !verdict.enforced);
  if (refused || error?.status === 400) byId("tools-panel").open = true;
  if (error) throw error;
  if (refused) throw new Error(`Nothing was sent, because ${refused.name} is refused: ${refused.reason}`);
  return { tools: text, request: requestFor(turns, added, report.fields) };
}

// Runs a turn that adds `added` to the `kept` turns. The others leave the page.
async function runTurn(kept, added, onStart = () => {}) {
  if (session.running) return;
  const { signal } = (session.running = new AbortController());
  byId("message-fault").textContent = "";
  showControls();
  try {
    const { tools, request } = await prepared(kept, added);
    if (signal.aborted) return;
    onStart();
    const turn = { added, node: element("article", { class: "turn" }, added.map(saidView)) };
    setTurns([...kept, turn]);
    await runSides(turn, request, tools, signal);
  } catch (error) {
    byId("message-fault").textContent = error.message;
  } finally {
    session.running = null;
    showControls();
  }
}

async function runSides(turn, request, tools, signal) {
  const strict = new Card("Strict", "strict");
  const free = session.server.allows_unconstrained ? new Card("Unconstrained", "unconstrained") : null;
  turn.node.append(element("div", { class: "pair" }, strict.node, free?.node));
  turn.node.scrollIntoView({ block: "nearest" });
  const scrolled = scrollY;
  byId("status").textContent = "Running.";
  const first = strict.run(request, tools, signal);
  if (!byId("at-once").checked) await first;
  if (free) await free.run({ ...request, constrain: false }, tools, signal);
  const reply = (turn.reply = await first);
  byId("status").textContent = [strict.summary, free?.summary].join(" ");
  if (reply && fitsACase(request)) strict.actions.append(button("Save as a case", () => showCase(request, reply)));
  if (reply?.calls.length) turn.node.append(resultsForm(reply.calls));
  if (scrollY === scrolled) turn.node.scrollIntoView({ block: "nearest" }); // unless the reader has moved
}

function saidView({ role, content }) {
  const text = role === "tool" ? element("pre", {}, content) : element("p", { class: "text", dir: "auto" }, content);
  return element("div", { class: "said" }, element("span", { class: "who" }, role === "tool" ? "Result" : "You"), text);
}

function resultsForm(calls) {
  const boxes = calls.map(() =>
    element("textarea", { class: "code", rows: 2, spellcheck: false, keydown: submitOnEnter }, session.example.result),
  );
  const labels = calls.map((call, index) =>
    element("label", {}, "Result of ", code(`${call.name}(${call.arguments})`), boxes[index]),
  );
  function submit(event) {
    event.preventDefault();
    const results = calls.map(({ id }, index) => ({ role: "tool", tool_call_id: id, content: boxes[index].value }));
    runTurn(session.turns, results, () => byId("run").focus({ preventScroll: true }));
  }
  const note = hint("Nothing is run here: you play the tool.");
  const send = element("button", { class: "primary" }, calls.length > 1 ? "Send results" : "Send result");
  return element("form", { class: "results", submit }, labels, element("div", { class: "row" }, note, send));
}

function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!session.running) event.target.form.requestSubmit();
}

function sendMessage() {
  const box = byId("message");
  if (!box.value.trim()) return box.focus();
  // A message that got no reply gives way to the next. Results stay, as their calls need them.
  const kept = session.turns.filter((turn) => turn.reply || turn.added[0].role === "tool");
  runTurn(kept, [{ role: "user", content: box.value }], () => (box.value = ""));
}

function runAgain() {
  byId("run").focus({ preventScroll: true });
  runTurn(session.turns.slice(0, -1), session.turns.at(-1).added);
}

function setTurns(turns) {
  for (const turn of session.turns) if (!turns.includes(turn)) turn.node.remove();
  byId("turns").querySelector(".results")?.remove();
  byId("turns").append(...turns.map((turn) => turn.node).filter((node) => !node.isConnected));
  session.turns = turns;
  showControls();
}

function showControls() {
  const hasTurns = session.turns.length > 0;
  byId("intro").hidden = hasTurns;
  byId("restart").hidden = byId("rerun").hidden = !hasTurns || Boolean(session.running);
  byId("run").textContent = session.running ? "Stop" : "Run";
}
