// The site's receptors, monitors and past blasts, and the mode in which houses are edited.

import { createMarker, toLatLng, toPoint } from "./plan-map.js";

const MAX_LABEL_COUNT = 30;

export function addSitePoints(plan, planForm) {
  const recordLayer = L.layerGroup().addTo(plan.map);
  const houseLayer = L.layerGroup().addTo(plan.map);
  const nameInput = plan.select("#house-name");
  let selectedHouse = null;
  let isMoving = false;

  function drawRecords() {
    const { blasts, monitors } = plan.scene;
    const style = { radius: 3, stroke: false, fillOpacity: 0.7, fillColor: plan.getColour("muted"), interactive: false };
    Object.assign(plan.items, { blasts, monitors });
    recordLayer.clearLayers();
    for (const { point } of blasts) L.circleMarker(toLatLng(point), style).addTo(recordLayer);
    for (const { point } of monitors) {
      createMarker(point, "monitor", "", { interactive: false, zIndexOffset: -1000 }).addTo(recordLayer);
    }
  }

  function drawHouses() {
    const houses = plan.scene.houses.filter((house) => house.point);
    const isEditable = plan.mode === "houses";
    houseLayer.clearLayers();
    plan.element.classList.toggle("crowded", Math.max(houses.length, plan.scene.monitors.length) > MAX_LABEL_COUNT);
    plan.items.houses = houses.map(({ name, point }) => {
      const label = houses.length <= MAX_LABEL_COUNT ? name : "";
      const marker = createMarker(point, "house", label, { draggable: isEditable, interactive: isEditable });
      marker.on("click", () => plan.pickPoint(point));
      marker.on("dragend", () => saveHouse({ name, point }, { name, point: toPoint(marker.getLatLng()) }));
      return { name, point, marker: marker.addTo(houseLayer) };
    });
    const missingCount = plan.scene.houses.length - houses.length;
    plan.select("#unplaced-note").textContent = missingCount
      ? `Receptors that have only a distance, and are not drawn: ${missingCount}.`
      : "";
    // A bare distance stands in for the receptors only while there are none.
    if (plan.scene.houses.length) planForm.getField("set:distance")?.closest(".field").remove();
    selectHouse(null);
    showForecasts();
  }

  function showForecasts() {
    const forecasts = new Map(Object.entries((planForm.isCurrent && planForm.overlay.receptors) || {}));
    for (const house of plan.items.houses) {
      const forecast = forecasts.get(house.name);
      house.lines = [house.name, ...(forecast?.lines ?? [])];
      house.marker.getElement().classList.toggle("over", Boolean(forecast?.isOver));
    }
  }

  function findUnusedName() {
    let number = 1;
    while (plan.scene.houses.some((house) => house.name === `House ${number}`)) number += 1;
    return `House ${number}`;
  }

  function selectHouse(house) {
    const name = house?.name;
    [selectedHouse, isMoving] = [house, false];
    nameInput.value = name ?? "";
    nameInput.placeholder = findUnusedName();
    plan.select("#house-move").ariaPressed = false;
    plan.select("[for=house-name]").textContent = name ? "Name of this house" : "Name of the next house";
    for (const button of plan.select("#house-row").querySelectorAll("button")) button.hidden = !name;
    for (const other of plan.items.houses) other.marker.getElement().classList.toggle("selected", other === house);
  }

  // Return a house's index in the latest scene. A list may have one name at several positions.
  function findIndex({ name, point }) {
    const { houses } = plan.scene;
    const index = houses.findIndex((house) => house.name === name && String(house.point) === String(point));
    return index >= 0 ? index : houses.findIndex((house) => house.name === name);
  }

  // Change the existing house, or add one if that is null.
  function saveHouse(existingHouse, fields) {
    plan.element.focus({ preventScroll: true });
    planForm.saveChange("house", () => {
      const { houses, version } = plan.scene;
      const index = existingHouse ? findIndex(existingHouse) : houses.length;
      return new URLSearchParams({ ...fields, name: fields.name || findUnusedName(), index, version });
    });
  }

  plan.modes.houses = {
    pick(point) {
      const house = plan.findNearest(point, plan.items.houses);
      if (isMoving) saveHouse(selectedHouse, { name: selectedHouse.name, point });
      else if (house || selectedHouse) selectHouse(house);
      else {
        saveHouse(null, { name: nameInput.value.trim(), point });
        nameInput.value = "";
      }
    },
  };
  plan.onClick("house-rename", () => saveHouse(selectedHouse, { name: nameInput.value.trim() || selectedHouse.name }));
  plan.onClick("house-remove", () => saveHouse(selectedHouse, { remove: "yes" }));
  plan.onClick("house-move", ({ target }) => {
    target.ariaPressed = isMoving = true;
    plan.element.focus({ preventScroll: true });
  });
  plan.on("scene theme", drawRecords).on("scene mode", drawHouses).on("result pending", showForecasts);
}
