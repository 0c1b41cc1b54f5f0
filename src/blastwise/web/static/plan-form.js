// Connects the plan view to its tool's form, which page.js submits, and to the site's requests.
// A result counts as current only while the form has exactly the values that it was computed from.

const SUBMIT_DELAY_MS = 150;

// Return a request's JSON, polling while it is a job. Throw the server's message for an error.
export async function fetchJson(url, body) {
  const headers = { "HX-Request": "true" };
  let response = await fetch(url, { method: body ? "POST" : "GET", body, headers });
  while (response.headers.has("X-Job")) response = await fetch(response.headers.get("X-Job"), { headers });
  if (response.headers.get("Content-Type") === "application/json") return response.json();
  throw new Error(new DOMParser().parseFromString(await response.text(), "text/html").body.textContent.trim());
}

export class PlanForm {
  // The data of the result on the page, current or not.
  overlay = null;
  #saveCount = 0;
  #saveTask = Promise.resolve();
  #submitTimer = null;

  constructor(plan) {
    this.plan = plan;
    this.form = plan.root.closest("form");
    this.resultArea = this.form.querySelector("#result");
    new MutationObserver(() => this.readResult()).observe(this.resultArea, { childList: true });
    this.form.addEventListener("input", () => this.#updateVerdict());
    // The plan view's own inputs are not fields of the form.
    for (const type of ["input", "change"]) plan.root.addEventListener(type, (event) => event.stopPropagation());
    plan.root.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !event.target.matches("input[type=text]")) return;
      event.preventDefault();
      event.target.closest(".plan-row").querySelector("button:not([hidden])")?.click();
    });
  }

  getField = (name) => this.form.elements[name];
  getValues = () => [...new FormData(this.form)].filter(([name]) => name !== "issue");

  // Return whether the form has an overlay's inputs, apart from the field with the ignored name.
  hasInputs(overlay, ignoredName = null) {
    return this.getValues().every(([name, value]) => name === ignoredName || overlay.inputs[name] === value.trim());
  }

  get isCurrent() {
    return Boolean(this.overlay) && !this.#saveCount && this.hasInputs(this.overlay);
  }

  // Set fields at once, and submit the form after the delay in ms, unless they are set again.
  setFields(values, delay = 0) {
    for (const [name, value] of Object.entries(values)) this.getField(name).value = value;
    this.#updateVerdict();
    clearTimeout(this.#submitTimer);
    const submitForm = () => {
      for (const type of ["input", "change"]) {
        this.getField("revision").dispatchEvent(new Event(type, { bubbles: true }));
      }
    };
    if (!delay) submitForm();
    else if (delay < Infinity) this.#submitTimer = setTimeout(submitForm, delay);
  }

  setFieldsWhileMoving = (values) => this.setFields(values, SUBMIT_DELAY_MS);

  readResult() {
    const element = this.resultArea.querySelector("[data-overlay]");
    this.overlay = element && JSON.parse(element.dataset.overlay);
    this.#updateVerdict();
    if (this.isCurrent) this.plan.fire("result", { overlay: this.overlay });
  }

  #updateVerdict() {
    const badge = this.plan.select("#plan-verdict");
    const { isCurrent, overlay } = this;
    const error = this.resultArea.querySelector(".error");
    this.form.toggleAttribute("data-stale", Boolean(overlay) && !isCurrent);
    badge.dataset.verdict = (isCurrent && overlay.verdict) || "";
    if (isCurrent) badge.textContent = overlay.headline ?? "";
    else badge.textContent = error?.textContent ?? "Checking…";
    if (!isCurrent) this.plan.fire("pending");
  }

  // Change the site, in order with earlier changes, and draw its new scene. Return true on success.
  // The body is built when its turn comes, so that it has the latest version of the receptors.
  saveChange(path, buildBody) {
    const { plan } = this;
    this.#saveCount += 1;
    plan.root.ariaBusy = "true";
    this.#updateVerdict();
    this.#saveTask = this.#saveTask.then(async () => {
      let isSaved = true;
      plan.showError();
      try {
        plan.scene = await fetchJson(`${plan.root.dataset.url}/${path}`, buildBody());
      } catch (error) {
        isSaved = false;
        plan.showError(error.message);
        plan.scene = await fetchJson(`${plan.root.dataset.url}/scene`).catch(() => plan.scene);
      }
      this.#saveCount -= 1;
      plan.fire("scene");
      this.setFields({ revision: plan.scene.version });
      if (this.isCurrent) this.readResult();
      if (!this.#saveCount) plan.root.ariaBusy = null;
      return isSaved;
    });
    return this.#saveTask;
  }
}
