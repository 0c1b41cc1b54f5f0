// The drawing behind the plan, and the mode in which it is added, scaled and aligned.

import { fetchJson } from "./plan-form.js";
import { createMarker, toLatLng, toPoint } from "./plan-map.js";

const PROMPTS = {
  scale: ["Click a point on the drawing.", "Click a second point, a known distance away.", "Give the distance between them."],
  align: [
    "Click a landmark on the drawing.",
    "Click where it belongs, such as on its monitor.",
    "Click a second landmark on the drawing.",
    "Click where that one belongs.",
  ],
};

const applyTransform = (transform, [u, v]) => transform.map(([a, b, c]) => a * u + b * v + c);

export function getBackdropCorners({ backdrop }) {
  if (!backdrop) return [];
  const [left, top, right, bottom] = backdrop.extent;
  return [[left, top], [right, top], [right, bottom], [left, bottom]].map((corner) => applyTransform(backdrop.transform, corner));
}

export function addBackdrop(plan, planForm) {
  const { map } = plan;
  const pane = map.createPane("backdrop");
  const lineLayer = L.polyline([], { renderer: L.canvas({ pane: "backdrop", padding: 0.5 }), weight: 1, interactive: false });
  const markerLayer = L.layerGroup().addTo(map);
  const image = Object.assign(new Image(), { className: "plan-image", alt: "" });
  let drawnState = null;
  let task = null;
  let points = [];

  // Leaflet's image overlay cannot rotate, so the image's pixels are mapped with a CSS matrix.
  function positionImage() {
    if (!image.isConnected || !plan.scene.backdrop) return;
    const [origin, right, down] = [[0, 0], [1, 0], [0, 1]].map((pixel) =>
      map.project(toLatLng(applyTransform(plan.scene.backdrop.transform, pixel))).subtract(map.getPixelOrigin()),
    );
    const columns = [right.subtract(origin), down.subtract(origin), origin];
    image.style.transform = `matrix(${columns.flatMap(({ x, y }) => [x, y])})`;
  }

  async function drawBackdrop() {
    const { backdrop } = plan.scene;
    const isUnscaled = Boolean(backdrop) && !backdrop.is_scaled;
    for (const button of plan.root.querySelectorAll("button[data-mode]:not([data-mode=backdrop])")) button.disabled = isUnscaled;
    for (const id of ["scale", "align", "remove"]) plan.select(`#backdrop-${id}`).hidden = !backdrop;
    if (isUnscaled) plan.setMode("backdrop");
    startTask(isUnscaled ? "scale" : null);
    if (drawnState === JSON.stringify(backdrop)) return;
    const state = (drawnState = JSON.stringify(backdrop));
    image.remove();
    lineLayer.remove();
    if (!backdrop) return;
    const url = `${plan.root.dataset.url}/backdrop?${backdrop.checksum}`;
    if (backdrop.media_type !== "application/json") {
      pane.append(Object.assign(image, { src: url }));
      return positionImage();
    }
    const lines = await fetchJson(url).catch((error) => (plan.showError(error.message), []));
    if (state !== drawnState) return;
    lineLayer.setLatLngs(lines.map((line) => line.map((vertex) => toLatLng(applyTransform(backdrop.transform, vertex)))));
    lineLayer.addTo(map);
  }

  function describeBackdrop() {
    const { backdrop, houses, unit } = plan.scene;
    if (!backdrop) return "Add a DXF drawing, or a PNG or JPEG image. Select an image’s world file with it, if it has one.";
    const unitNote = backdrop.is_unit_assumed ? `The drawing states no unit, so it is taken to be in ${unit || "the site’s"}. ` : "";
    return `${unitNote}Check it against the scale bar.${houses.length ? " Houses keep their coordinates when the drawing moves." : ""}`;
  }

  function startTask(name, pickedPoints = []) {
    [task, points] = [name, pickedPoints];
    markerLayer.clearLayers();
    points.forEach((point, index) => createMarker(point, "corner", index + 1, { interactive: false }).addTo(markerLayer));
    const prefix = plan.scene.backdrop?.is_scaled === false ? "This image has no scale yet. " : "";
    plan.select("#backdrop-prompt").textContent = task ? prefix + PROMPTS[task][points.length] : describeBackdrop();
    plan.select("#scale-row").hidden = !(task === "scale" && points.length === 2);
  }

  async function saveBackdrop(path, body) {
    if (await planForm.saveChange(path, () => body)) plan.fitPoints(getBackdropCorners(plan.scene));
    plan.element.focus({ preventScroll: true });
  }

  plan.modes.backdrop = {
    pick(point) {
      if (task === "scale") {
        startTask(task, [...(points.length < 2 ? points : []), point]);
        if (points.length === 2) plan.select("#scale-distance").focus({ preventScroll: true });
      } else if (task) {
        const { houses, monitors, blasts } = plan.items;
        const target = points.length % 2 ? plan.findNearest(point, [...monitors, ...houses, ...blasts]) : null;
        const picked = [...points, target?.point ?? point];
        if (picked.length < 4) return startTask(task, picked);
        saveBackdrop("align", new URLSearchParams({ sources: [picked[0], picked[2]], targets: [picked[1], picked[3]] }));
      }
    },
  };
  plan.select("#backdrop-file").addEventListener("change", ({ target }) => {
    const body = new FormData();
    body.set("view", [...toPoint(map.getCenter()), map.getSize().y * plan.getPixelSize()]);
    for (const file of target.files) body.append("files", file);
    target.value = "";
    saveBackdrop("backdrop", body);
  });
  for (const name of ["scale", "align"]) {
    plan.onClick(`backdrop-${name}`, () => {
      startTask(name);
      plan.element.focus({ preventScroll: true });
    });
  }
  plan.onClick("scale-apply", () => {
    saveBackdrop("align", new URLSearchParams({ sources: points, distance: plan.select("#scale-distance").value }));
  });
  plan.onClick("backdrop-remove", () => confirm("Remove the drawing from the site?") && saveBackdrop("clear", new URLSearchParams()));
  map.on("zoom viewreset", positionImage);
  plan.on("scene", drawBackdrop);
  plan.on("scene theme", () => lineLayer.setStyle({ color: plan.getColour("muted") }));
}
