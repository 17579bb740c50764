// Each chip is a bench with its own tools, message and conversation, so that picking one loses
// nothing. Whatever else would discard typed text asks first.

const benches = [];

function addBench(example) {
  const bench = { ...example, example, turns: [], attached: [] };
  bench.chip = element("button", { type: "button", click: () => pickBench(bench) }, example.label);
  byId("examples").append(bench.chip);
  benches.push(bench);
  return bench;
}

// The boxes hold the texts of the bench that is shown.
function takeFromBoxes() {
  Object.assign(session.bench, { tools: byId("tools").value, message: byId("message").value });
}

function markBench(bench) {
  session.bench = bench;
  byId("about").textContent = bench.about;
  for (const one of benches) one.chip.setAttribute("aria-pressed", one === bench);
}

function pickBench(bench) {
  if (bench === session.bench) return;
  session.running?.abort();
  if (session.bench) takeFromBoxes();
  markBench(bench);
  byId("tools").value = bench.tools;
  byId("message").value = bench.message;
  showAttached();
  setTurns(bench.turns);
  if (!bench.tools) byId("tools-panel").open = true;
  if (session.server) checkTools();
}

// An example stays as it was. Once its tools are edited, the work moves to a bench of the user's.
function leaveExample() {
  const left = session.bench;
  if (!EXAMPLES.includes(left.example)) return;
  const own = benches.filter((bench) => !EXAMPLES.includes(bench.example));
  const unused = own.find((bench) => !bench.tools && !bench.message && !bench.turns.length && !bench.attached.length);
  const { turns, attached } = left;
  markBench(Object.assign(unused ?? addBench({ ...OWN, label: `${OWN.label} ${own.length + 1}` }), { turns, attached }));
  Object.assign(left, left.example, { turns: [], attached: [] });
}

const isEdited = (box) => box.value.trim() !== "" && box.value !== box.defaultValue;
const isTyped = (text) => text.trim() !== "" && !EXAMPLES.some(({ message, tools }) => [message, tools].includes(text));
const isOwn = (text, files) => isTyped(text) || files.length > 0;
const hasTypedMessage = (turn) =>
  turn.added.some(({ role, content }) => role === "user" && isOwn(textIn(content), filesIn(content)));
const hasTypedResults = (turn) => resultBoxes(turn).some(isEdited);

function hasTypedText() {
  takeFromBoxes();
  const isOn = ({ tools, message, attached, turns }) =>
    isTyped(tools) || isOwn(message, attached) || turns.some(hasTypedMessage) || turns.some(hasTypedResults);
  return benches.some(isOn) || ["system", "other-fields"].map(byId).some(isEdited) || isSheetUnsaved();
}

// `losses` says, for the words of each loss, whether it would happen.
function mayDiscard(losses) {
  const lost = Object.keys(losses).filter((words) => losses[words]);
  return !lost.length || confirm(`Discard ${new Intl.ListFormat("en").format(lost)}?`);
}
