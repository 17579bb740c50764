// Connects the controls, asks for the key where there is one, and opens the first example.

// Resolves to whether the server took us.
async function connect() {
  byId("trouble").hidden = true;
  try {
    session.server = await ask("/playground/server");
  } catch (error) {
    byId("trouble").hidden = error.status === 401;
    byId("trouble-text").textContent = error.message;
    return false;
  }
  const { models, has_keys, allows_unconstrained, allows_explanations } = session.server;
  byId("model").replaceChildren(...models.map((name) => element("option", { value: name }, name)));
  byId("model").hidden = false;
  byId("change-key").hidden = !has_keys;
  byId("key-form").hidden = true;
  byId("message-fault").textContent = "";
  const limits = [
    !allows_unconstrained && "The operator forbids unconstrained output here, so only the strict side runs.",
    !allows_explanations && "The operator forbids explanations here, so there are no tokens, passes or prompts to see.",
  ].filter(Boolean);
  byId("twice").hidden = !allows_unconstrained;
  byId("limits").textContent = limits.join(" ");
  byId("limits").hidden = !limits.length;
  checkTools();
  return true;
}

function askForKey(fault) {
  byId("key-fault").textContent = fault;
  if (!byId("key-form").hidden && !fault) return;
  byId("key-form").hidden = false;
  byId("key").focus();
}

async function useKey() {
  const key = byId("key").value.trim();
  byId("key").value = "";
  if (!/^[ -~]+$/.test(key)) return askForKey("A key has only printable ASCII characters.");
  client.key = key;
  if (await connect()) byId("run").focus();
}

function markExample(example) {
  session.example = example;
  byId("about").textContent = example.about;
  for (const chip of byId("examples").children) chip.setAttribute("aria-pressed", chip.textContent === example.label);
}

function startOver(message) {
  session.running?.abort();
  setTurns([]);
  byId("message").value = message;
  byId("message-fault").textContent = "";
}

function pickExample(example) {
  markExample(example);
  startOver(example.message);
  byId("tools").value = example.tools;
  if (example === OWN) byId("tools-panel").open = true;
  if (session.server) checkTools();
}

function onSubmit(id, act) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
}

client.onWrongKey = () => {
  const fault = client.key ? "The server does not know that key." : "";
  client.key = "";
  session.server = null;
  askForKey(fault);
};
onSubmit("key-form", useKey);
onSubmit("settings", () => {});
onSubmit("composer", () => (session.running ? session.running.abort() : sendMessage()));
byId("change-key").addEventListener("click", () => (byId("key-form").hidden ? askForKey("") : (byId("key-form").hidden = true)));
byId("reconnect").addEventListener("click", connect);
byId("rerun").addEventListener("click", runAgain);
byId("restart").addEventListener("click", () => {
  startOver(session.turns[0].added[0].content);
  byId("message").focus();
});
byId("message").addEventListener("keydown", submitOnEnter);
byId("tools").addEventListener("input", (event) => {
  OWN.tools = event.target.value;
  markExample(OWN);
});
for (const example of [...EXAMPLES, OWN]) {
  byId("examples").append(element("button", { type: "button", click: () => pickExample(example) }, example.label));
}
// Above the conversation, open tools would push it off the screen.
byId("tools-panel").open = matchMedia("(min-width: 900px)").matches;
checkAsTyped();
pickExample(EXAMPLES[0]);
connect();
