// The conversation. Both sides get the same history, which goes on from the strict replies.

const session = {
  server: null, // what it serves, and what this key may ask of it
  // The chip that is picked. Each of its `turns` has the messages that it `added`, its `node`, the
  // strict `reply`, and the form for that reply's `results`. Its `attached` files are not yet sent.
  bench: null,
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

// Resolves to the check of the tools. Throws what keeps a turn from starting.
async function readyTools() {
  await connect(); // each time, since the server may have been restarted with another model
  const { text, report, error } = await checkTools();
  const refused = report?.tools.find((verdict) => !verdict.enforced);
  if (refused || error?.status === 400) {
    byId("tools-panel").open = true;
    byId("verdicts").firstChild.scrollIntoView({ block: "nearest" });
  }
  if (error) throw error;
  if (refused) throw new Error(`Nothing was sent, because ${refused.name} is refused: ${refused.reason}`);
  return { tools: text, fields: report.fields };
}

// `plan` gives the turns that are `kept`, the messages `added` to them, and what to do `onStart`.
// It reads the boxes after the check, during which the user may still have typed.
async function runTurn(plan) {
  if (session.running) return;
  const { signal } = (session.running = new AbortController());
  clearFault();
  showControls();
  try {
    const { tools, fields } = await readyTools();
    await attaching;
    const planned = !signal.aborted && plan(session.bench.turns);
    if (!planned) return;
    const { kept, added, onStart } = planned;
    const request = requestFor(kept, added, fields);
    onStart();
    const turn = { added, node: element("article", { class: "turn" }) };
    turn.node.append(...added.flatMap((message) => saidView(message, () => takeBack(turn))));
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
  const { result } = session.bench; // another may be picked before the sides have ended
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
  if (reply?.calls.length) turn.node.append((turn.results = resultsForm(reply.calls, result)));
  if (scrollY === scrolled) turn.node.scrollIntoView({ block: "nearest" }); // unless the reader has moved
}

function saidView({ role, content }, edit) {
  const text = role === "tool" ? element("pre", {}, content) : element("p", { class: "text", dir: "auto" }, textIn(content));
  const who = element("span", { class: "who" }, role === "tool" ? "Result" : "You");
  const files = element("ul", { class: "files", "aria-label": "Sent files" }, filesIn(content).map((file) => thumbnail(file)));
  return [element("div", { class: "said" }, who, text, button("Edit", edit)), files];
}

function resultsForm(calls, usual) {
  const labels = calls.map((call) =>
    element(
      "label",
      {},
      "Result of ",
      code(`${call.name}(${call.arguments})`),
      element("textarea", { class: "code", rows: 2, spellcheck: false, keydown: submitOnEnter }, usual),
    ),
  );
  function submit(event) {
    event.preventDefault();
    runTurn((turns) => ({ kept: turns, added: resultsOf(turns.at(-1)), onStart: focusRun }));
  }
  const note = hint("Nothing is run here: you play the tool. A message takes these along too.");
  const send = element("button", { class: "primary" }, calls.length > 1 ? "Send results" : "Send result");
  return element("form", { class: "results", submit }, labels, element("div", { class: "row" }, note, send));
}

const resultBoxes = (turn) => [...(turn?.results?.querySelectorAll("textarea") ?? [])];
const resultsOf = (turn) =>
  resultBoxes(turn).map((box, index) => ({ role: "tool", tool_call_id: turn.reply.calls[index].id, content: box.value }));
const focusRun = () => byId("run").focus({ preventScroll: true });
const clearFault = () => (byId("message-fault").textContent = "");

function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!session.running) event.target.form.requestSubmit();
}

async function sendMessage() {
  const box = byId("message");
  await attaching;
  if (!box.value.trim() && !session.bench.attached.length) return box.focus();
  runTurn((turns) => {
    // For a call whose box is empty, the model reads that there is no result.
    const results = resultsOf(turns.at(-1)).filter(({ content }) => content.trim());
    const said = { role: "user", content: contentOf(box.value, session.bench.attached) };
    return { kept: turns, added: [...results, said], onStart: () => setComposer("") };
  });
}

function setComposer(content) {
  byId("message").value = textIn(content);
  setAttached(filesIn(content));
}

function runAgain() {
  runTurn((turns) => {
    const last = turns.at(-1);
    const isAgreed = mayDiscard({ "the results that you typed": hasTypedResults(last) });
    return isAgreed && { kept: turns.slice(0, -1), added: last.added, onStart: focusRun };
  });
}

// Returns to the moment before a turn was sent, with its texts in their boxes again.
function takeBack(turn) {
  const { turns } = session.bench;
  const index = turns.indexOf(turn);
  const said = turn.added.find(({ role }) => role === "user");
  const isAgreed = mayDiscard({
    "your later messages": turns.slice(index + 1).some(hasTypedMessage),
    "the later results that you typed": turns.slice(index).some(hasTypedResults),
    "the message that you have not sent": said && isOwn(byId("message").value, session.bench.attached),
  });
  if (!isAgreed) return;
  session.running?.abort();
  setTurns(turns.slice(0, index));
  if (said) setComposer(said.content);
  (said ? byId("message") : resultBoxes(turns[index - 1])[0]).focus();
}

function setTurns(turns) {
  const nodes = turns.map((turn) => turn.node);
  for (const node of [...byId("turns").children]) if (!nodes.includes(node)) node.remove();
  byId("turns").append(...nodes.filter((node) => !node.isConnected));
  // A form that has been sent keeps its texts, in case the next turn is taken back.
  for (const turn of turns) turn.results?.toggleAttribute("hidden", turn !== turns.at(-1));
  session.bench.turns = turns;
  clearFault();
  showControls();
}

function showControls() {
  const hasTurns = session.bench.turns.length > 0;
  byId("intro").hidden = hasTurns;
  byId("restart").hidden = byId("rerun").hidden = !hasTurns || Boolean(session.running);
  byId("run").textContent = session.running ? "Stop" : "Run";
}
