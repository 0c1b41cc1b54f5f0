// The shot's marker, which sets the form's position, and the clearance circle of any blast.

import { createMarker, measureDistance, toLatLng, toPoint } from "./plan-map.js";

const POSITION_FIELDS = ["set:blast_x", "set:blast_y"];

// Return a function that centres the circle on a blast's points, so that it clears all of them.
export function addClearanceCircle(plan) {
  const circle = L.circle([0, 0], { radius: 1, weight: 2, dashArray: "7 5", fill: false, interactive: false });
  let points = [];
  let clearance = null;

  function drawCircle() {
    const isShown = Boolean(clearance && points.length);
    plan.select("#clearance-key").hidden = !isShown;
    if (!isShown) return circle.remove();
    const centre = L.latLngBounds(points.map(toLatLng)).getCenter();
    const reach = points.reduce((max, point) => Math.max(max, measureDistance(point, toPoint(centre))), 0);
    circle.setLatLng(centre).setRadius(clearance + reach).addTo(plan.map);
    plan.select("#clearance-key").textContent = `Clearance for people, ${plan.formatLength(Math.ceil(clearance))}`;
  }

  plan.on("scene theme", () => circle.setStyle({ color: plan.getColour("warn") }));
  plan.on("result", ({ overlay }) => {
    clearance = overlay.clearance;
    drawCircle();
  });
  return (blastPoints) => {
    points = blastPoints;
    drawCircle();
  };
}

// Return the shot's position if the form has it as plain numbers on the grid.
export function parsePosition(plan, texts) {
  const point = texts.map((text) => (text?.trim() ? Number(text) : NaN));
  const isInDegrees = plan.scene.isInDegrees && point.every((value) => Math.abs(value) <= 180);
  return point.every(Number.isFinite) && !isInDegrees ? point : null;
}

export function addShot(plan, planForm, setClearancePoints) {
  const marker = createMarker([0, 0], "shot", "", { draggable: true, zIndexOffset: 1000 });
  const buildFields = (point) => Object.fromEntries(POSITION_FIELDS.map((name, axis) => [name, point[axis].toFixed(1)]));
  let position = null;
  let isDragging = false;

  function drawShot(point) {
    position = point;
    if (!point) marker.remove();
    else if (!isDragging) marker.setLatLng(toLatLng(point)).addTo(plan.map);
    setClearancePoints(point ? [point] : []);
  }

  function moveShot(point) {
    drawShot(point);
    planForm.setFieldsWhileMoving(buildFields(point));
    return point;
  }

  function placeShot(point) {
    isDragging = false;
    drawShot(point);
    planForm.setFields(buildFields(point));
  }

  const readFields = () => drawShot(parsePosition(plan, POSITION_FIELDS.map((name) => planForm.getField(name).value)));
  marker.on({
    dragstart: () => (isDragging = true),
    drag: () => moveShot(toPoint(marker.getLatLng())),
    dragend: () => placeShot(toPoint(marker.getLatLng())),
  });
  plan.modes.shot = {
    pick: placeShot,
    move: (offset) => position && moveShot(position.map((value, axis) => value + offset[axis])),
  };
  for (const name of POSITION_FIELDS) planForm.getField(name).addEventListener("input", readFields);
  // The planner converts a position that was typed in degrees or in another unit.
  plan.on("result", ({ overlay }) => drawShot(overlay.position));
  readFields();
}
