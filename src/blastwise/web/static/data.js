// A site's tables and charts. The server searches, sorts and pages; this script only swaps results.

let latestTableUrl = null;

async function updateTable(url) {
  latestTableUrl = url;
  const response = await sendRequest(url);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (url !== latestTableUrl) return;
  const table = select("#data-table", page);
  if (!table) return location.assign(url);
  const hadFocus = select("#data-table").contains(document.activeElement);
  const { id } = document.activeElement;
  const { scrollLeft } = select("#data-table .wide");
  select("#data-table").replaceWith(table);
  select(".wide", table).scrollLeft = scrollLeft;
  if (hadFocus) (document.getElementById(id) ?? select(".pager a, .wide", table)).focus();
  history.replaceState(null, "", url);
}

select("#search")?.addEventListener("input", ({ target }) => {
  const url = new URL(select("#data-table").dataset.url, location);
  url.searchParams.set("search", target.value);
  trackTask(updateTable(url.href));
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-updates-table]");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    trackTask(updateTable(link.href));
  }
  // A click on a cell opens its row's form at that field, unless the user is selecting text.
  const cell = event.target.closest("#data-table td:not(:first-child)");
  const editLink = cell && select("a.edit", cell.parentElement);
  if (editLink && getSelection().isCollapsed) {
    const header = cell.closest("table").tHead.rows[0].cells[cell.cellIndex].textContent;
    location.assign(`${editLink.href}#${encodeURIComponent(header)}`);
  }
});

// Charts

const MAX_POINTER_DISTANCE = 24;

// Show a mark's values, or none if it is null.
function showMark(svg, mark) {
  const tooltip = svg.nextElementSibling;
  select(".active", svg)?.classList.remove("active");
  tooltip.hidden = !mark;
  if (!mark) return;
  mark.classList.add("active");
  tooltip.textContent = mark.dataset.label;
  const [box, figure] = [mark, svg.parentElement].map((element) => element.getBoundingClientRect());
  const left = box.x - figure.x - tooltip.offsetWidth / 2;
  tooltip.style.left = `${Math.max(0, Math.min(left, figure.width - tooltip.offsetWidth))}px`;
  tooltip.style.top = `${box.y - figure.y - tooltip.offsetHeight - 6}px`;
}

function addChartListeners(svg) {
  const marks = selectAll("[data-row]", svg)
    .map((mark) => ({ mark, x: parseFloat(mark.getAttribute("x")), y: parseFloat(mark.getAttribute("y")) }))
    .sort((first, second) => first.x - second.x || first.y - second.y);
  const openActiveRow = () => {
    const mark = select(".active", svg);
    if (mark) location.assign(svg.dataset.url + mark.dataset.row);
  };
  svg.addEventListener("pointermove", ({ clientX, clientY }) => {
    const box = svg.getBoundingClientRect();
    const distances = marks.map(({ x, y }) =>
      Math.hypot(box.x + (x * box.width) / 100 - clientX, box.y + (y * box.height) / 100 - clientY),
    );
    showMark(svg, marks[distances.indexOf(Math.min(MAX_POINTER_DISTANCE, ...distances))]?.mark);
  });
  for (const type of ["pointerleave", "blur"]) svg.addEventListener(type, () => showMark(svg, null));
  addEventListener("resize", () => svg.isConnected && showMark(svg, null));
  svg.addEventListener("click", openActiveRow);
  svg.addEventListener("keydown", (event) => {
    if (event.key === "Enter") return openActiveRow();
    const index = marks.findIndex(({ mark }) => mark.matches(".active"));
    const next = { ArrowRight: index + 1, ArrowLeft: Math.max(index, 0) - 1, Home: 0, End: -1 }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    showMark(svg, marks.at(next % marks.length).mark);
  });
}

const chartArea = select("#charts");

async function updateCharts() {
  const getMonitor = () => select("#chart-monitor")?.value ?? "";
  const monitor = getMonitor();
  const response = await sendRequest(`${chartArea.dataset.url}?${new URLSearchParams({ monitor })}`);
  const html = await response.text();
  if (monitor !== getMonitor()) return;
  chartArea.innerHTML = html;
  selectAll(".chart > svg", chartArea).forEach(addChartListeners);
}

if (chartArea) trackTask(updateCharts());
select("#chart-monitor")?.addEventListener("change", () => trackTask(updateCharts()));
