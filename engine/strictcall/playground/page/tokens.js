// The raw output, with each token marked by what happened to it.

const UNSURE_BELOW = 0.5;
// A token is marked by the first of these that applies.
const FATES = [
  { mark: "departed", label: "broke the schema", applies: (token) => token.departed },
  { mark: "taken-back", label: "taken back", applies: (token) => token.taken_back },
  { mark: "steered", label: "steered", applies: (token) => token.wanted != null },
  { mark: "unsure", label: "unsure", applies: (token) => (token.probability ?? 1) < UNSURE_BELOW },
  { mark: "drafted", label: "drafted", applies: (token) => token.drafted },
];

function tokenFacts(token) {
  const facts = [
    JSON.stringify(token.text),
    token.role,
    token.probability != null && `probability ${percent(token.probability)}`,
    token.drafted && "drafted and accepted",
    token.departed && "broke the schema",
    token.taken_back && "taken back",
    token.wanted != null && `the model wanted ${JSON.stringify(token.wanted)}`,
  ];
  return facts.filter(Boolean).join(" · ");
}

function tokenView(tokens) {
  const fates = tokens.map((token) => FATES.find((fate) => fate.applies(token)));
  const spans = tokens.map((token, index) =>
    element("span", { class: `token role-${token.role} ${fates[index]?.mark ?? ""}` }, token.text),
  );
  const facts = hint("Point at a token, or use the arrow keys.");
  facts.classList.add("token-facts");
  let current = -1;

  function pick(index) {
    if (!spans[index]) return;
    spans[current]?.classList.remove("current");
    spans[(current = index)].classList.add("current");
    facts.textContent = tokenFacts(tokens[index]);
  }

  function keydown(event) {
    const steps = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: spans.length - 1 };
    if (!(event.key in steps) || event.altKey || event.metaKey) return;
    event.preventDefault();
    facts.setAttribute("aria-live", "polite");
    pick(steps[event.key]);
    spans[current]?.scrollIntoView({ block: "nearest" });
  }

  const pointerover = (event) => pick(spans.indexOf(event.target));
  const label = { role: "group", "aria-label": "Tokens. The left and right arrows step through them." };
  const legend = FATES.filter((fate) => fates.includes(fate)).reverse();
  return element(
    "div",
    {},
    element(
      "div",
      { class: "legend" },
      hint("Raw output"),
      legend.map((fate) => element("span", { class: `token ${fate.mark}` }, fate.label)),
    ),
    element("pre", { class: "tokens", tabindex: 0, ...label, keydown, pointerover }, spans),
    facts,
  );
}
