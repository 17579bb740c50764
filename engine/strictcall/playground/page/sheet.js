// The dialog, which shows a text to copy or lets one be edited and saved.

const LONG_DATA = /(?<=;base64,)[A-Za-z0-9+/=]{256}[A-Za-z0-9+/=]*/g;
const FOLDED_DATA = /<folded \w+>/g;
const FOLDING_NOTE = "The files' data is folded here, and the button below gives it in full.";

// A box with megabytes in it would be slow, and would hide all else.
function folded(text) {
  const held = new Map();
  const shown = text.replace(LONG_DATA, (data) => {
    const mark = `<folded ${hashOf(data)}>`;
    held.set(mark, data);
    return mark;
  });
  return { shown, unfold: (edited) => edited.replace(FOLDED_DATA, (mark) => held.get(mark) ?? mark) };
}

// With `save`, the text can be edited. `commandFor` gives what to run on the text as it stands.
function openSheet({ title, note, text, action = "Copy", save, commandFor = () => "" }) {
  const box = byId("sheet-text");
  const { shown, unfold } = folded(text);
  byId("sheet-title").textContent = title;
  byId("sheet-hint").textContent = shown === text ? note : `${note} ${FOLDING_NOTE}`;
  Object.assign(box, { defaultValue: shown, value: shown, readOnly: !save });
  box.oninput = () => {
    byId("sheet-command").textContent = commandFor(box.value);
    byId("sheet-status").textContent = "";
  };
  box.oninput();
  byId("sheet-action").textContent = action;
  byId("sheet-action").onclick = async () => (byId("sheet-status").textContent = await (save ?? copySheet)(box, unfold(box.value)));
  byId("sheet").showModal();
  box.scrollTop = 0;
}

const isSheetUnsaved = () => isEdited(byId("sheet-text"));

// After the dialog has closed, since a browser does not always let a page refuse Escape.
function onSheetClosed() {
  if (byId("sheet").open) return;
  if (mayDiscard({ "your unsaved changes to this case": isSheetUnsaved() })) byId("sheet-text").value = "";
  else byId("sheet").showModal();
}

async function copySheet(box, text) {
  try {
    await navigator.clipboard.writeText(text);
    return "Copied.";
  } catch {
    // Over plain HTTP, only a page on loopback has a clipboard.
    box.defaultValue = box.value = text;
    box.focus();
    box.select();
    return "The browser keeps its clipboard from this page. The text is selected for you to copy.";
  }
}
