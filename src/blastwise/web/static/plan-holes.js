// The holes of a design or a drill plan, and the editor of one hole's charges and firing times.

import { createMarker, createText, toLatLng } from "./plan-map.js";

const KIND_COLOURS = { buffer: "plan-go", presplit: "muted" };

// Group the overlay's decks into holes. A deck keeps its row index, by which it is edited.
function groupDecks({ decks = [], chargeUnit }) {
  const holes = new Map();
  decks.forEach(([name, x, y, charge, time, kind, advice], index) => {
    if (x === null || y === null) return;
    if (!holes.has(name)) holes.set(name, { name, kind, point: [x, y], decks: [], lines: [`Hole ${name}`] });
    const hole = holes.get(name);
    hole.decks.push({ index, charge, time, advice });
    hole.lines.push(`${charge ?? 0} ${chargeUnit}${time === null ? "" : ` at ${time} ms`}${advice && `: ${advice}`}`);
  });
  return [...holes.values()];
}

export function addHoles(plan, planForm, setClearancePoints) {
  const fieldName = plan.root.dataset.editsField;
  const layer = L.layerGroup().addTo(plan.map);
  const selection = createMarker([0, 0], "selected", "", { interactive: false });
  const nameInput = plan.select("#hole-name");
  const deckArea = plan.select("#decks");
  let overlay = null;
  let selectedHole = null;

  const getRadius = () => Math.min(6, Math.max(1.2, 0.7 / (plan.scene.metresPerUnit ?? 1) / plan.getPixelSize()));

  function getEdits() {
    const edits = JSON.parse(planForm.getField(fieldName).value || "{}");
    return !overlay || edits.layout === overlay.layout ? (edits.decks ?? {}) : {};
  }

  function drawHoles() {
    const [edits, radius] = [getEdits(), getRadius()];
    const colours = Object.fromEntries(["blue", "warn", "ink", "muted", "plan-go"].map((name) => [name, plan.getColour(name)]));
    layer.clearLayers();
    for (const { point, kind, decks } of plan.items.holes) {
      const fillColor = colours[decks.some((deck) => deck.advice) ? "warn" : (KIND_COLOURS[kind] ?? "blue")];
      const stroke = decks.some((deck) => deck.index in edits);
      const style = { radius, fillColor, fillOpacity: 1, stroke, color: colours.ink, weight: 2, interactive: false };
      L.circleMarker(toLatLng(point), style).addTo(layer);
    }
  }

  function showHoles(newOverlay) {
    const isNewLayout = newOverlay?.layout !== overlay?.layout;
    overlay = newOverlay;
    plan.items.holes = groupDecks(overlay ?? {});
    const points = plan.items.holes.map((hole) => hole.point);
    drawHoles();
    setClearancePoints(points);
    if (isNewLayout && fieldName === "edits") plan.fitPoints(points);
    // The editor is not rebuilt under a user who is still typing in it.
    if (isNewLayout || !deckArea.querySelector("input:focus")) selectHole(isNewLayout ? null : selectedHole?.name);
  }

  function createInput(label, value) {
    const input = Object.assign(document.createElement("input"), { type: "text", value: value ?? "" });
    input.defaultValue = input.value;
    const element = createText(label, "label");
    element.append(input);
    return element;
  }

  function selectHole(name) {
    selectedHole = plan.items.holes.find((hole) => hole.name === name);
    nameInput.value = selectedHole?.name ?? "";
    plan.select("#hole-editor").hidden = !selectedHole;
    plan.select("#hole-reset").hidden = !Object.keys(getEdits()).length;
    if (!selectedHole) return selection.remove();
    selection.setLatLng(toLatLng(selectedHole.point)).addTo(plan.map);
    const controls = selectedHole.decks.flatMap(({ charge, time, advice }, index, decks) => {
      const suffix = decks.length > 1 ? `, deck ${index + 1}` : "";
      const chargeInput = createInput(`Charge${suffix}${overlay.chargeUnit && ` (${overlay.chargeUnit})`}`, charge ?? 0);
      return [chargeInput, createInput(`Time${suffix} (ms)`, time), createText(advice, "em")];
    });
    deckArea.replaceChildren(...controls);
  }

  function applyEdits() {
    const [decks, inputs] = [getEdits(), [...deckArea.querySelectorAll("input")]];
    selectedHole.decks.forEach(({ index }, position) => {
      const pair = inputs.slice(2 * position, 2 * position + 2);
      if (index in decks || pair.some((input) => input.value !== input.defaultValue)) {
        decks[index] = pair.map((input) => input.value);
      }
    });
    plan.select("#hole-reset").hidden = !Object.keys(decks).length;
    planForm.setFields({ [fieldName]: JSON.stringify({ layout: overlay.layout, decks }) });
  }

  plan.modes.holes = { pick: (point) => selectHole(plan.findNearest(point, plan.items.holes)?.name) };
  // An entered value must not sit beside the verdict of the old one, so leaving its input applies it.
  deckArea.addEventListener("change", applyEdits);
  plan.onClick("hole-apply", applyEdits);
  plan.onClick("hole-find", () => {
    const name = nameInput.value.trim();
    selectHole(name);
    plan.showError(selectedHole ? "" : `There is no hole “${name}”.`);
    if (selectedHole) plan.moveCursor(selectedHole.point);
  });
  plan.onClick("hole-reset", () => {
    planForm.setFields({ [fieldName]: "" });
    selectHole(null);
  });
  plan.map.on("zoomend", () => {
    const radius = getRadius();
    layer.eachLayer((marker) => marker.setRadius(radius));
  });
  plan.on("theme", drawHoles);
  plan.on("result", (event) => showHoles(event.overlay));
  plan.on("pending", () => overlay && !planForm.hasInputs(overlay, fieldName) && showHoles(null));
  selectHole(null);
}
