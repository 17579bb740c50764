// Images and PDFs in a message. Each is kept as its `name` and its `url`, which holds its data.

const PDF = "application/pdf";
const IMAGES = ["image/png", "image/jpeg", "image/webp", "image/gif"];

let attaching = Promise.resolve(); // files are read in the order in which they came

const isPdf = ({ url }) => url.startsWith(`data:${PDF}`);

function dataUrlOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} can't be read.`));
    reader.readAsDataURL(file);
  });
}

// Before the server has taken our key, only the file's type can be judged.
function checkFile({ name, type, size }, others) {
  if (![...IMAGES, PDF].includes(type)) throw new Error(`${name} is not a PNG, JPEG, WebP, GIF or PDF.`);
  if (!size) throw new Error(`${name} is empty.`);
  const { sees_images = true, max_body_mib = Infinity } = session.server ?? {};
  if (type !== PDF && !sees_images) throw new Error(`${name} is an image, and this model reads only text and PDFs.`);
  const sent = others.reduce((sum, { url }) => sum + url.length, (size * 4) / 3);
  if (sent > max_body_mib * 2 ** 20) {
    throw new Error(`With ${name} in base64, the conversation would pass the server's limit of ${max_body_mib} MiB.`);
  }
}

function attach(list) {
  const files = [...list];
  const { attached, turns } = session.bench; // another may be picked while they are read
  const earlier = turns.flatMap((turn) => turn.added).flatMap(({ content }) => filesIn(content));
  attaching = attaching.then(async () => {
    const faults = [];
    for (const file of files) {
      try {
        checkFile(file, [...earlier, ...attached]);
        attached.push({ name: file.name, url: await dataUrlOf(file) });
      } catch (error) {
        faults.push(error.message);
      }
    }
    showAttached();
    byId("message-fault").textContent = faults.join(" ");
  });
}

function setAttached(files) {
  session.bench.attached.splice(0, Infinity, ...files);
  showAttached();
}

function showAttached() {
  const { attached } = session.bench;
  function removal(file) {
    function click() {
      setAttached(attached.filter((one) => one !== file));
      clearFault();
      byId("message").focus();
    }
    return element("button", { type: "button", "aria-label": `Remove ${file.name}`, click }, "✕");
  }
  byId("attached").replaceChildren(...attached.map((file) => thumbnail(file, removal(file))));
}

function thumbnail(file, ...controls) {
  const view = isPdf(file)
    ? element("span", { class: "pdf" }, element("strong", {}, "PDF"), element("span", {}, file.name))
    : element("img", { src: file.url, alt: file.name });
  return element("li", { title: file.name }, view, controls);
}

// A part for an image has no field for its name.
const attachedAs = new WeakMap();

// The files come first, as models are trained to have them.
function contentOf(text, files) {
  const parts = files.map((file) => {
    const part = isPdf(file)
      ? { type: "file", file: { filename: file.name, file_data: file.url } }
      : { type: "image_url", image_url: { url: file.url } };
    attachedAs.set(part, file);
    return part;
  });
  return parts.length ? [...parts, ...(text.trim() ? [{ type: "text", text }] : [])] : text;
}

const textIn = (content) => (Array.isArray(content) ? (content.at(-1).text ?? "") : content);
const filesIn = (content) => (Array.isArray(content) ? content.flatMap((part) => attachedAs.get(part) ?? []) : []);

function onPaste(event) {
  const { files, types } = event.clipboardData;
  // With text from a spreadsheet or a document comes a picture of that text.
  if (!files.length || (types.includes("text/html") && types.includes("text/plain"))) return;
  event.preventDefault();
  attach(files);
}

// Anywhere on the page, since a file that missed would take the page's place.
function onDrag(event) {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  byId("composer").classList.toggle("dropping", event.type === "dragover");
  if (event.type === "drop") attach(event.dataTransfer.files);
}

function listenForFiles() {
  const picker = byId("picker");
  picker.accept = [...IMAGES, PDF].join();
  picker.addEventListener("change", () => {
    attach(picker.files);
    picker.value = ""; // so that the same file can be picked again
  });
  byId("attach").addEventListener("click", () => picker.click());
  byId("message").addEventListener("paste", onPaste);
  for (const type of ["dragover", "dragleave", "drop"]) addEventListener(type, onDrag);
}
