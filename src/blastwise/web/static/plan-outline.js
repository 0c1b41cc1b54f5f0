// The outline of a wall blast. Its field holds the corners as JSON, and its first edge is the free face.

import { createMarker, measureDistance, toLatLng, toPoint } from "./plan-map.js";

export function addOutline(plan, planForm) {
  const edgeLayer = L.layerGroup().addTo(plan.map);
  const cornerLayer = L.layerGroup().addTo(plan.map);
  let corners = JSON.parse(planForm.getField("outline").value || "[]");
  let isClosed = corners.length > 0;
  const roundPoint = (point) => point.map((value) => Number(value.toFixed(2)));
  const buildFields = () => ({ outline: isClosed ? JSON.stringify(corners) : "" });

  function drawEdges() {
    edgeLayer.clearLayers();
    const colours = { face: plan.getColour("warn"), edge: plan.getColour("ink") };
    corners.slice(0, isClosed ? undefined : -1).forEach((start, index) => {
      const end = corners[(index + 1) % corners.length];
      const style = index ? { color: colours.edge, weight: 1.5 } : { color: colours.face, weight: 4 };
      L.polyline([start, end].map(toLatLng), { ...style, interactive: false }).addTo(edgeLayer);
      if (plan.mode !== "outline") return;
      const middle = start.map((value, axis) => (value + end[axis]) / 2);
      const label = plan.formatLength(measureDistance(start, end));
      createMarker(middle, "length", label, { interactive: false }).addTo(edgeLayer);
    });
  }

  function drawOutline() {
    drawEdges();
    cornerLayer.clearLayers();
    for (const [index, corner] of plan.mode === "outline" ? corners.entries() : []) {
      const marker = createMarker(corner, "corner", "", { draggable: true }).addTo(cornerLayer);
      marker.on("click", () => plan.pickPoint(corners[index]));
      marker.on("dragend", saveOutline);
      marker.on("drag", () => {
        corners[index] = roundPoint(toPoint(marker.getLatLng()));
        drawEdges();
        // A design takes too long to repeat during a drag, so its field changes without an event.
        planForm.setFields(buildFields(), Infinity);
      });
    }
    plan.select("#outline-finish").disabled = isClosed || corners.length < 3;
    plan.select("#outline-face").disabled = !isClosed;
    plan.select("#outline-back").disabled = plan.select("#outline-clear").disabled = !corners.length;
  }

  function saveOutline() {
    drawOutline();
    planForm.setFields(buildFields());
  }

  function setOutline(newCorners, isNowClosed) {
    [corners, isClosed] = [newCorners, isNowClosed];
    plan.element.focus({ preventScroll: true });
    saveOutline();
  }

  plan.modes.outline = {
    pick(point) {
      if (isClosed) return;
      const isAtStart = corners.length > 2 && plan.findNearest(point, [{ point: corners[0] }]);
      setOutline(isAtStart ? corners : [...corners, roundPoint(point)], Boolean(isAtStart));
    },
  };
  plan.onClick("outline-finish", () => setOutline(corners, true));
  plan.onClick("outline-face", () => setOutline([...corners.slice(1), corners[0]], true));
  plan.onClick("outline-back", () => setOutline(corners.slice(0, -1), false));
  plan.onClick("outline-clear", () => setOutline([], false));
  plan.on("mode theme", drawOutline);
  return () => corners;
}
