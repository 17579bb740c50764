// Elements and JSON. A string is only ever added to the page as a text node.

const byId = (id) => document.getElementById(id);

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

const button = (label, click) => element("button", { type: "button", class: "quiet", click }, label);
const code = (text) => element("code", {}, text);
const hint = (text) => element("p", { class: "hint" }, text);
const faultLine = (text) => element("p", { class: "fault" }, text);
const percent = (share) => `${Math.round(share * 100)}%`;
const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1).replace(/([^.?!])$/, "$1.");

const SIGNS = { good: "✓ ", bad: "✕ ", warn: "! ", plain: "" };
const badge = (tone, label) => element("span", { class: `badge ${tone}` }, SIGNS[tone] + label);

// Keeps numbers as they were written, where the browser can: a double would round a long id.
function parseExactly(text) {
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && JSON.rawJSON && context.source !== String(value)
      ? JSON.rawJSON(context.source)
      : value,
  );
}

function hashOf(text) {
  let hash = 0;
  for (const letter of text) hash = (Math.imul(hash, 31) + letter.codePointAt(0)) >>> 0;
  return hash.toString(36);
}

const pretty = (value) => JSON.stringify(value, null, 2);

function prettyIfJson(text) {
  try {
    return pretty(parseExactly(text));
  } catch {
    return text;
  }
}
