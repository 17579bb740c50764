// Connects the controls, asks for the key where there is one, and opens the first example.

// Learns what the server serves now. Throws if it does not take us.
async function connect() {
  session.server = await ask("/playground/server");
  const { models, has_keys, allows_unconstrained, allows_explanations } = session.server;
  const picked = byId("model").value;
  byId("model").replaceChildren(...models.map((name) => new Option(name, name, false, name === picked)));
  byId("model").hidden = false;
  byId("change-key").hidden = !has_keys;
  byId("trouble").hidden = byId("key-form").hidden = true;
  clearFault();
  const limits = [
    !allows_unconstrained && "The operator forbids unconstrained output here, so only the strict side runs.",
    !allows_explanations && "The operator forbids explanations here, so there are no tokens, passes or prompts to see.",
  ].filter(Boolean);
  byId("twice").hidden = !allows_unconstrained;
  byId("limits").textContent = limits.join(" ");
  byId("limits").hidden = !limits.length;
}

// Resolves to whether the server took us.
async function tryToConnect() {
  try {
    await connect();
  } catch (error) {
    byId("trouble").hidden = error.status === 401;
    byId("trouble-text").textContent = error.message;
    return false;
  }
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
  if (await tryToConnect()) byId("run").focus();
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
byId("reconnect").addEventListener("click", tryToConnect);
byId("rerun").addEventListener("click", runAgain);
byId("restart").addEventListener("click", () => takeBack(session.bench.turns[0]));
byId("message").addEventListener("keydown", submitOnEnter);
byId("tools").addEventListener("input", leaveExample);
byId("sheet").addEventListener("close", onSheetClosed);
// A fault is about the tools and the settings as they were.
for (const id of ["tools", "settings"]) byId(id).addEventListener("input", clearFault);
addEventListener("beforeunload", (event) => {
  if (hasTypedText()) event.preventDefault();
});
[...EXAMPLES, OWN].forEach(addBench);
// Above the conversation, open tools would push it off the screen.
byId("tools-panel").open = matchMedia("(min-width: 900px)").matches;
checkAsTyped();
listenForFiles();
pickBench(benches[0]);
tryToConnect();
