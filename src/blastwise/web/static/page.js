// The page's requests to the server, which computes every number that is shown.
//
// A form's values are saved in the workspace as they are typed. A link, a download or a button
// first waits for those requests, so that it acts on the values that are on the screen.

const select = (selector, root = document) => root.querySelector(selector);
const selectAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const CONTROL = "input:not([type=hidden], [type=file]), select";
// A tool's form or a site's settings, which is submitted whole.
const mainForm = select("form[data-submit-url]");
// The reading options, which are submitted one at a time.
const optionsForm = select("form[data-update-url]");
const statusArea = select("#status");
const resultArea = select("#result");

function dispatchChange(element) {
  for (const type of ["input", "change"]) element.dispatchEvent(new Event(type, { bubbles: true }));
}

// Requests

const pendingTasks = new Set();

// Mark the body as busy until the promise settles. The returned promise never rejects.
function trackTask(promise) {
  const task = promise.catch(() => {}).finally(() => {
    pendingTasks.delete(task);
    document.body.toggleAttribute("data-busy", pendingTasks.size > 0);
  });
  pendingTasks.add(task);
  document.body.toggleAttribute("data-busy", true);
  return task;
}

async function sendRequest(url, body, options) {
  const method = body ? "POST" : "GET";
  try {
    const response = await fetch(url, { method, body, headers: { "HX-Request": "true" }, ...options });
    select("#offline").hidden = true;
    return response;
  } catch (error) {
    select("#offline").hidden = false;
    throw error;
  }
}

const getFields = (form) => new URLSearchParams(form ? new FormData(form) : []);
const isError = (response) => response.headers.has("X-Error-Code");
// Keep the page marked as busy while the browser navigates.
const waitForNavigation = () => new Promise((resolve) => setTimeout(resolve, 2000));
let lastTimestamp = 0;

// Timestamps increase strictly, even for two keystrokes within one tick of the clock.
function addTimestamp(fields) {
  lastTimestamp = Math.max(performance.timeOrigin + performance.now(), lastTimestamp + 0.01);
  fields.set("timestamp", lastTimestamp);
  return fields;
}

function showMessage(target, text, className = "error") {
  const role = className === "error" ? "alert" : "status";
  target.replaceChildren(Object.assign(document.createElement("div"), { className, role, textContent: text }));
}

// Show a job's progress in the target until the job ends, and return its final response.
async function pollJob(response, target) {
  while (response.headers.has("X-Job")) {
    const progress = new DOMParser().parseFromString(await response.text(), "text/html");
    // Only the meter is replaced, so that the Cancel button keeps the focus.
    if (select("#meter", target)) select("#meter", target).replaceWith(select("#meter", progress));
    else target.replaceChildren(...progress.body.children);
    if (target === statusArea && !target.contains(document.activeElement)) select("#cancel", target).focus();
    response = await sendRequest(response.headers.get("X-Job"));
  }
  return response;
}

// Handle a redirect, a download or an HTML fragment. Return false if the response is an error.
async function showResponse(response, target) {
  response = await pollJob(response, target);
  const redirectUrl = response.headers.get("HX-Redirect");
  const fileName = response.headers.get("Content-Disposition")?.split("''")[1];
  if (redirectUrl || response.headers.has("HX-Refresh")) {
    target.replaceChildren();
    isEdited = false;
    await saveTask;
    if (redirectUrl) location.assign(redirectUrl);
    else location.reload();
    await waitForNavigation();
  } else if (fileName) {
    const href = URL.createObjectURL(await response.blob());
    Object.assign(document.createElement("a"), { href, download: decodeURIComponent(fileName) }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    target.replaceChildren();
  } else {
    htmx.swap(target, await response.text(), { swapStyle: "innerHTML", settleDelay: 0 });
    if (isError(response) && target === resultArea) {
      for (const element of selectAll("[data-clears]")) element.replaceChildren();
    }
  }
  if (target === resultArea || target === statusArea) markInvalidField(target);
  return !isError(response);
}

// The main form

const isSettingsForm = mainForm?.hasAttribute("data-saves");
let isEdited = false;
let isTyping = false;
let saveTask = Promise.resolve();
let submitTask = null;
let submittedQuery = null;

function saveForm() {
  const body = addTimestamp(getFields(mainForm));
  // A keepalive request outlives the page, so Back loses nothing. Browsers limit its body's size.
  const keepalive = String(body).length < 15_000;
  const sendForm = (options) => sendRequest(`${mainForm.dataset.submitUrl}/keep`, body, options);
  saveTask = trackTask(sendForm({ keepalive }).catch(() => sendForm()));
}

// Return the values that determine the result, as a query string.
function getQuery() {
  const fields = getFields(mainForm);
  for (const name of ["version", "issue"]) fields.delete(name);
  return String(fields);
}

async function submitUntilCurrent() {
  // Yield first, so that the caller stores this task before it can finish.
  await null;
  while (submittedQuery !== getQuery()) {
    submittedQuery = getQuery();
    mainForm.classList.add("waiting");
    statusArea.replaceChildren();
    await showResponse(await sendRequest(mainForm.dataset.submitUrl, getFields(mainForm)), resultArea);
    if (mainForm.dataset.trigger !== "input" && isTyping) break;
  }
}

// One request is in flight at a time. If the form changes meanwhile, it is submitted again.
function submitForm({ force = false } = {}) {
  if (force) submittedQuery = null;
  submitTask ??= trackTask(
    submitUntilCurrent()
      .catch(() => (submittedQuery = null))
      .finally(() => {
        submitTask = null;
        mainForm.classList.remove("waiting");
      }),
  );
  return submitTask;
}

if (mainForm) {
  mainForm.addEventListener("input", (event) => {
    if (event.target.type === "file") return;
    isEdited = isTyping = true;
    saveForm();
    if (mainForm.dataset.trigger === "input") submitForm();
  });
  mainForm.addEventListener("change", (event) => {
    isTyping = false;
    if (event.target.type !== "file") submitForm();
  });
  mainForm.addEventListener("submit", () => {
    isTyping = false;
    submitForm({ force: true });
  });
  if (!isSettingsForm) submitForm();
}

// The fit form has no result to update, so its choices are only saved.
const fitForm = select("form[data-keep-url]");
fitForm?.addEventListener("input", () => {
  const body = getFields(fitForm);
  saveTask = trackTask(saveTask.then(() => sendRequest(fitForm.dataset.keepUrl, body, { keepalive: true })));
});

// The reading options. Updates are sent in order, because each builds on the server's latest options.

let updateTask = Promise.resolve();
let pendingUpdateCount = 0;
const rejectedOptions = new Set();
const getTextOptions = () => (optionsForm ? selectAll("aside input[name]", optionsForm) : []);
const sentValues = new Map(getTextOptions().map((input) => [input.name, input.value]));

function queueUpdate({ name, value }) {
  if (sentValues.get(name) === value) return;
  if (sentValues.has(name)) sentValues.set(name, value);
  pendingUpdateCount += 1;
  optionsForm.classList.add("waiting");
  updateTask = trackTask(updateTask.then(() => sendUpdate(name, value)));
}

async function sendUpdate(name, value) {
  const body = new URLSearchParams({ name, value });
  const response = await sendRequest(optionsForm.dataset.updateUrl, body, { keepalive: true }).finally(() => {
    pendingUpdateCount -= 1;
    optionsForm.classList.toggle("waiting", pendingUpdateCount > 0);
  });
  const isRejected = isError(response) && !response.headers.has("X-Saved");
  if (isRejected) rejectedOptions.add(name);
  else rejectedOptions.delete(name);
  // An outdated response would reset a select that the user has changed since.
  if (pendingUpdateCount && !isRejected && !response.headers.has("HX-Redirect")) return;
  statusArea.replaceChildren();
  await showResponse(response, resultArea);
  if (isError(response)) return;
  // The table of columns was rendered again, so it no longer shows a rejected role or unit.
  for (const option of rejectedOptions) if (option.includes(":")) rejectedOptions.delete(option);
}

const queueTextUpdates = () => getTextOptions().forEach(queueUpdate);
if (optionsForm) {
  optionsForm.addEventListener("change", (event) => event.target.name && queueUpdate(event.target));
  addEventListener("pagehide", queueTextUpdates);
}

// Wait until the server has every value on the screen. Return false if it rejected an option.
async function flushChanges() {
  await Promise.all(pendingUploads);
  if (optionsForm) {
    queueTextUpdates();
    await updateTask;
    return rejectedOptions.size === 0;
  }
  if (mainForm && (isEdited || !isSettingsForm)) saveForm();
  await saveTask;
  if (isSettingsForm && isEdited) {
    isTyping = false;
    await submitForm();
  }
  return true;
}

function showRejectedOption() {
  showMessage(statusArea, "Correct or empty the option that was refused, then try again.");
  select(`[name="${CSS.escape([...rejectedOptions][0])}"]`)?.focus();
}

let lastActionUrl = select("#next-steps [data-action]")?.dataset.action;

async function runAction(button, url = button.dataset.action, extraFields = {}) {
  if (button.ariaBusy || (button.dataset.confirm && !confirm(button.dataset.confirm))) return;
  button.ariaBusy = "true";
  try {
    if (!url.endsWith("/discard") && !(await flushChanges())) return showRejectedOption();
    // A download would cancel the page's running job, whose cached result it can use instead.
    if (mainForm?.dataset.trigger === "job") await submitForm();
    const [path, query] = url.split("?");
    const body = addTimestamp(getFields(button.form ?? mainForm));
    for (const [name, value] of [...new URLSearchParams(query), ...Object.entries(extraFields)]) body.set(name, value);
    lastActionUrl = url;
    const isSuccess = await showResponse(await sendRequest(path, body), statusArea);
    const { successMessage } = button.dataset;
    if (isSuccess && successMessage) showMessage(statusArea, successMessage, "notice calm");
    if (statusArea.firstChild) statusArea.scrollIntoView({ block: "nearest" });
  } finally {
    button.ariaBusy = null;
  }
}

// Errors and option hints

function findField(name) {
  const normalizeName = (text) => text.replaceAll("-", "_");
  const fields = name ? selectAll("main > :not(dialog) [data-field]") : [];
  return fields.find((field) => normalizeName(field.dataset.field) === normalizeName(name));
}

function expandAncestors(element) {
  for (let details = element.closest("details"); details; details = details.parentElement.closest("details")) {
    details.open = true;
  }
}

function focusField(name) {
  const field = findField(name);
  if (!field) return false;
  expandAncestors(field);
  select(CONTROL, field)?.focus();
  return true;
}

// In the permit dialog and the receptor grid, an error's field is NAME or NAME-INDEX of a control.
function findInvalidControl(error) {
  const [name, index = 0] = (error.dataset.errorField ?? "").split("-");
  const dialog = error.closest("dialog");
  if (dialog) return selectAll(`[name="${CSS.escape(name)}"]`, dialog)[index];
  if (name === "cell") {
    // The server does not count empty rows.
    const rows = selectAll("#editor tbody tr").map((row) => selectAll("input", row));
    return rows.filter((inputs) => inputs.some((input) => input.value.trim())).flat()[index];
  }
  const field = findField(error.dataset.errorField);
  return field?.matches(".field, .pair, td") ? select(CONTROL, field) : null;
}

// The message stays in the result area, because inserting it at the field would shift the form.
function markInvalidField(target) {
  for (const control of selectAll("[aria-invalid]")) {
    control.removeAttribute("aria-invalid");
    control.removeAttribute("aria-describedby");
  }
  const error = select(".error", target) ?? (resultArea && select(".error", resultArea));
  const control = error && findInvalidControl(error);
  if (!control) return;
  expandAncestors(control);
  error.id = "field-error";
  const label = control.labels[0]?.textContent ?? control.ariaLabel;
  if (label && !select("strong", error)) {
    error.prepend(Object.assign(document.createElement("strong"), { textContent: `${label}: ` }));
  }
  control.setAttribute("aria-invalid", "true");
  control.setAttribute("aria-describedby", error.id);
}

const READING_OPTIONS = "units quantity decimal date_order column unit ignore sheet exclude_rows keep_rows".split(" ");
const FIT_OPTIONS = "input model seed target".split(" ");
const SITE_OPTIONS = "limit airblast_limit limit_quantity frequency confidence blasts year_start receptors".split(" ");
const getSheetKey = () => select("#records")?.value || document.body.dataset.sheet;
const findControl = (name) => select(`main > :not(dialog) [name="${CSS.escape(name)}"]`);

// Set a control to a hint's value. A control that holds a list gets the value appended.
function setHintValue(control, option, role, value) {
  const holdsPairs = role && control.name === option;
  const text = holdsPairs ? `${role}=${value}` : value;
  let separator = null;
  if (holdsPairs || option === "ignore") separator = "; ";
  else if (option.endsWith("_rows")) separator = ", ";
  control.value = separator && control.value.trim() ? control.value + separator + text : text;
  expandAncestors(control);
  control.focus({ preventScroll: true });
  dispatchChange(control);
}

// Apply a hint through its control on this page, or else through the sheet's reading options.
async function applyHint(button) {
  const { option, role } = button.dataset;
  if (option === "accept" || option === "keep_old") return runAction(button, lastActionUrl, { [option]: "true" });
  const control = (role && findControl(`${option}:${role}`)) || findControl(option);
  const choices = control?.options && [...control.options].map((choice) => choice.value);
  if (control && (!choices || choices.includes(button.value))) return setHintValue(control, option, role, button.value);
  if (!getSheetKey() || !READING_OPTIONS.includes(option)) return navigateToField(option);
  await flushChanges();
  const body = new URLSearchParams({ name: option, role: role ?? "", value: button.value, append: "true" });
  const response = await sendRequest(`/read/${getSheetKey()}`, body);
  if (isError(response) || response.headers.has("HX-Redirect")) return showResponse(response, statusArea);
  if (select("#records")) return submitForm({ force: true });
  if (select("[data-reloads]")) location.reload();
  else location.assign(`/read/${getSheetKey()}`);
  await waitForNavigation();
}

// Focus a field on this page, or open the page that has it.
async function navigateToField(name) {
  if (focusField(name)) return;
  let url = null;
  if (getSheetKey()) url = `/${FIT_OPTIONS.includes(name) ? "fit" : "read"}/${getSheetKey()}`;
  else if (name.endsWith("_rows")) url = document.body.dataset.readingsUrl;
  else if (SITE_OPTIONS.includes(name)) url = select("a[href$='/settings']")?.pathname;
  if (url && (await flushChanges())) location.assign(`${url}#${name}`);
}

// Uploads

const pendingUploads = new Set();

// Selecting another file clears the previous file's options: its excluded rows would hide holes of
// the new one. This runs in the capture phase, so the form is never submitted with the old options.
document.addEventListener(
  "input",
  ({ target }) => {
    if (!target.matches("select")) return;
    for (const group of selectAll(`[data-depends-on="${CSS.escape(target.name)}"]`)) {
      for (const control of selectAll(CONTROL, group)) control.value = "";
    }
  },
  { capture: true },
);

// Add an uploaded file to a select, replacing any option with its value, and choose it.
function selectAttachedFile(marker, selectElement) {
  const value = marker.dataset.attached;
  [...selectElement.options].find((option) => option.value === value)?.remove();
  selectElement.add(new Option(marker.textContent, value, false, true), 1);
  marker.remove();
  submittedQuery = null;
  dispatchChange(selectElement);
}

// The files are pairs of a relative path and a File.
async function uploadFiles(input, files) {
  const field = input.closest("[data-field]");
  const target = field ? select(".attached", field) : statusArea;
  const maxBytes = Number(document.body.dataset.maxUploadBytes);
  // The server enforces this limit too, but only after the browser has started to send.
  if (files.reduce((sum, [, file]) => sum + file.size, 0) > 0.99 * maxBytes) {
    return showMessage(target, `The page takes at most ${maxBytes / 1e6} MB at once. Send only what you need.`);
  }
  if (!files.length) return showMessage(target, "There is no file in this. Choose your records.");
  const body = new FormData();
  for (const [name, file] of files) body.append("files", file, name);
  showMessage(target, "Reading…", "muted");
  await showResponse(await sendRequest(input.dataset.upload, body), target);
  const marker = select("[data-attached]", target);
  if (marker) selectAttachedFile(marker, select("select", field));
  if (select("[data-loaded]", target)) dispatchChange(target);
}

function startUpload(input, filesOrPromise) {
  const task = trackTask(Promise.resolve(filesOrPromise).then((files) => uploadFiles(input, files)));
  pendingUploads.add(task);
  task.finally(() => pendingUploads.delete(task));
}

async function listFiles(entry) {
  const callAsync = (method, receiver) => new Promise((resolve, reject) => method.call(receiver, resolve, reject));
  if (entry.isFile) return [[entry.fullPath.slice(1), await callAsync(entry.file, entry)]];
  const reader = entry.createReader();
  const files = [];
  // readEntries returns at most 100 entries per call, and an empty batch at the end.
  for (let batch; (batch = await callAsync(reader.readEntries, reader)).length; ) {
    for (const child of batch) if (!child.name.startsWith(".")) files.push(...(await listFiles(child)));
  }
  return files;
}

document.addEventListener("change", ({ target: input }) => {
  if (input.id === "records") select("#reading").href = `/read/${input.value}`;
  if (!input.dataset.upload) return;
  startUpload(input, [...input.files].map((file) => [file.webkitRelativePath || file.name, file]));
  // Without this reset, choosing the same file again after editing it fires no change event.
  input.value = "";
});

const dropZone = select("#drop");
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    // By default the browser navigates to a dropped file.
    event.preventDefault();
    dropZone?.classList.toggle("over", type === "dragover");
    if (!dropZone || type !== "drop") return;
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    const fileLists = items.map((item) => {
      const entry = item.webkitGetAsEntry();
      const file = item.getAsFile();
      return entry?.isDirectory ? listFiles(entry) : [[file.name, file]];
    });
    startUpload(select("input", dropZone), Promise.all(fileLists).then((lists) => lists.flat()));
  });
}

const permitForm = select("#permit form");

// Fill the dialog with the values of the permit that has this title or file stem, if there is one.
async function loadPermit(title) {
  const url = `${select("[data-permit-url]").dataset.permitUrl}/values`;
  const response = await sendRequest(url, new URLSearchParams({ title }));
  const pairs = isError(response) ? [] : await response.json();
  const fields = new URLSearchParams(pairs);
  // The edits of a permit that is already loaded are kept.
  if (!pairs.length || fields.get("version") === permitForm.elements.version.value) return;
  permitForm.reset();
  for (const name of new Set(fields.keys())) {
    const controls = selectAll(`[name="${name}"]`, permitForm);
    fields.getAll(name).forEach((value, index) => (controls[index].value = value));
  }
}

async function openPermitDialog() {
  const name = select("#rule").value;
  if (/\.toml$/i.test(name)) await loadPermit(name.slice(0, -5));
  select(".attached", permitForm).replaceChildren();
  select("#permit").showModal();
}

async function submitPermit(button) {
  const target = select(".attached", button.form);
  const fields = getFields(button.form);
  // A hidden input belongs to a counting rule that is not selected.
  for (const input of selectAll("input", button.form)) if (!input.offsetParent) fields.delete(input.name);
  fields.set("version", permitForm.elements.version.value);
  const response = await sendRequest(button.dataset.permitUrl, fields);
  const isSuccess = await showResponse(response, target);
  markInvalidField(target);
  if (response.headers.get("X-Error-Code") === "permit-exists") await loadPermit(fields.get("title"));
  if (!isSuccess) return;
  button.closest("dialog").close();
  selectAttachedFile(select("[data-attached]", target), select("#rule"));
}

// Clicks and keys

document.addEventListener("submit", (event) => event.preventDefault());

async function followLink(link) {
  const usesOptions = link.matches("#next-steps a, [download], [href^='/fit/']");
  if (!(await flushChanges()) && usesOptions) return showRejectedOption();
  location.assign(link.href);
}

document.addEventListener("click", (event) => {
  const element = event.target.closest("a[href], button");
  if (!element) return;
  const data = element.dataset;
  // The first click of a double-click removes a row, so the second would land on the next row.
  if (event.detail > 1 && (data.rows === "remove" || data.option)) return;
  if (element.matches("a.to-field")) {
    event.preventDefault();
    trackTask(navigateToField(decodeURIComponent(element.hash.slice(1))));
  } else if (element.matches("a[href^='/']") && (mainForm || optionsForm || fitForm)) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    trackTask(followLink(element));
  } else if (data.action) trackTask(runAction(element));
  else if (data.option) trackTask(applyHint(element));
  else if (data.permitUrl) trackTask(submitPermit(element));
  else if (data.cancel) trackTask(sendRequest(data.cancel, new URLSearchParams()));
  else if (data.opens) trackTask(openPermitDialog());
  else if ("closes" in data) element.closest("dialog").close();
  else if (data.rows === "add") {
    select("#editor tbody").append(select("#editor template").content.cloneNode(true));
    select("#editor tbody tr:last-child input").focus();
  } else if (data.rows === "remove") {
    element.closest("tr").remove();
    select("[data-rows=add]").focus();
    dispatchChange(select("#editor"));
  }
});

// The up and down arrows change a number's second significant digit, and keep its unit.
document.addEventListener("keydown", (event) => {
  const direction = { ArrowUp: 1, ArrowDown: -1 }[event.key];
  const input = event.target;
  const match = direction && input.matches("[data-steps]") && input.value.match(/^(\d*\.?\d+)(\D.*)?$/);
  if (!match || !Number(match[1])) return;
  event.preventDefault();
  const value = Number(match[1]);
  const step = 10 ** (Math.floor(Math.log10(value * (1 + direction * 1e-9))) - 1);
  input.value = Number((value + direction * step).toPrecision(10)) + (match[2] ?? "");
  dispatchChange(input);
});

// A page from the back-forward cache would show values that the workspace no longer has.
addEventListener("pageshow", (event) => event.persisted && location.reload());

// Expand each collapsed section that has a value, because that value affects the result.
for (const control of selectAll(`aside details :is(${CONTROL})`)) {
  if (control.options ? control.selectedIndex > 0 : control.value) expandAncestors(control);
}
if (resultArea) markInvalidField(resultArea);
focusField(decodeURIComponent(location.hash.slice(1)));
if (document.body.dataset.job) {
  trackTask(sendRequest(document.body.dataset.job).then((response) => showResponse(response, statusArea)));
}
