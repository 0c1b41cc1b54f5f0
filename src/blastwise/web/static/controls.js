// Date pickers, period shortcuts and the receptor grid's monitors. These use page.js's helpers.

// The text field holds the value, because it also takes a time. The native picker only edits it.
function openDatePicker(button) {
  const [text, picker] = selectAll("input", button.parentElement);
  const datePattern = /^\s*\d{4}-\d\d-\d\d/;
  picker.value = text.value.match(datePattern)?.[0].trim() ?? "";
  picker.oninput = (event) => event.stopPropagation();
  picker.onchange = (event) => {
    event.stopPropagation();
    const time = datePattern.test(text.value) ? text.value.replace(datePattern, "") : "";
    text.value = picker.value && picker.value + time;
    text.focus();
    dispatchChange(text);
  };
  picker.focus();
  picker.showPicker();
}

function setPeriod({ form, dataset }) {
  form.elements.start.value = dataset.start;
  form.elements.end.value = dataset.end;
  dispatchChange(form.elements.end);
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.matches(".calendar")) openDatePicker(button);
  else if (button?.matches("[data-start]")) setPeriod(button);
});

// A receptor that is named as a monitor gets that monitor before it can be renamed, so that it keeps
// its readings. The comparison ignores what the server's does: case, accents, punctuation and zeros.
function linkMonitor({ target }) {
  const monitorInput = target.matches?.("[data-receptor-name]") && select("[list=monitor-names]", target.closest("tr"));
  if (!monitorInput?.list || monitorInput.value.trim()) return;
  const collator = new Intl.Collator("en", { sensitivity: "base", ignorePunctuation: true, numeric: true });
  const match = [...monitorInput.list.options].find(({ value }) => collator.compare(value, target.value.trim()) === 0);
  if (match) monitorInput.value = match.value;
}

for (const type of ["focusin", "change"]) document.addEventListener(type, linkMonitor, { capture: true });
