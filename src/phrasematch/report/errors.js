// The table of errors. Users' phrases only ever go into the page as text nodes.
const data = JSON.parse(document.getElementById("error-data").textContent);
const element = (id) => document.getElementById(id);
const controls = {
  by: element("error-by"),
  anchor: element("only-anchor"),
  class: element("only-class"),
  rating: element("only-rating"),
  shared: element("only-shared"),
};
const allRows = data.label.map((_, row) => row);
const isShared = (row) => data.runs.every((run) => run.scores[row] !== null);

// `kind` is anchor, class or rating.
function nameOf(kind, row) {
  return data[kind].names[data[kind].positions[row]];
}

// A stored score was cut to a whole unit. The middle of that unit rounds as the score itself would.
function scoreOf(run, row) {
  return run.scores[row] === null ? null : (run.scores[row] + 0.5) / data.units;
}

function filteredRows() {
  const anchor = controls.anchor.value.trim().toLowerCase();
  const [code, rating] = [controls.class.value, controls.rating.value];
  return allRows.filter((row) => {
    const section = data.sections[data.class.positions[row]];
    if (code && code !== nameOf("class", row) && code !== section) return false;
    if (rating && rating !== nameOf("rating", row)) return false;
    if (controls.shared.checked && !isShared(row)) return false;
    return nameOf("anchor", row).includes(anchor);
  });
}

function meanError(run, rows) {
  const scored = rows.filter((row) => run.scores[row] !== null);
  let total = 0;
  for (const row of scored) total += (scoreOf(run, row) - data.label[row]) ** 2;
  return scored.length ? Math.sqrt(total / scored.length) : null;
}

function button(text, onClick) {
  const node = Object.assign(document.createElement("button"), { textContent: text });
  node.addEventListener("click", onClick);
  return node;
}

const textColumn = (title) => ({ title, isText: true });
const numberColumn = (title, digits) => ({ title, digits });
const runColumns = (digits) => data.runs.map((run) => numberColumn(run.name, digits));

// `order` is the sorted column's position and its direction. Empty cells come last either way.
function sort(rows, columns, order) {
  rows.sort((first, second) => {
    const [a, b] = [first[order.position], second[order.position]];
    if (a === null || b === null) return (a === null) - (b === null);
    return order.sign * (columns[order.position].isText ? a.localeCompare(b) : a - b);
  });
}

function draw(table, columns, rows, order, onOpen) {
  sort(rows, columns, order);
  const body = document.createElement("tbody");
  const header = body.insertRow();
  columns.forEach((column, position) => {
    const cell = header.appendChild(document.createElement("th"));
    const isSorted = position === order.position;
    if (!column.isText) cell.className = "number";
    if (isSorted) cell.ariaSort = order.sign > 0 ? "ascending" : "descending";
    cell.append(button(column.title, () => {
      const firstSign = column.isText ? 1 : -1;
      order.sign = isSorted ? -order.sign : firstSign;
      order.position = position;
      draw(table, columns, rows, order, onOpen);
    }));
  });
  for (const row of rows) {
    const line = body.appendChild(document.createElement("tr"));
    row.forEach((value, position) => {
      const column = columns[position];
      const cell = line.insertCell();
      cell.className = column.isText ? "text" : "number";
      if (position === 0 && onOpen) cell.append(button(value, () => onOpen(value)));
      else if (column.isText) cell.append(value);
      else cell.append(value === null ? "-" : value.toFixed(column.digits));
    });
  }
  table.replaceChildren(body);
  table.parentElement.scrollTop = 0;
}

function openAnchor(anchor) {
  const isOfAnchor = (row) => nameOf("anchor", row) === anchor;
  const rows = filteredRows().filter(isOfAnchor);
  const total = allRows.filter(isOfAnchor).length;
  const cells = rows.map((row) => [
    data.target[row],
    nameOf("class", row),
    data.label[row],
    ...data.runs.map((run) => scoreOf(run, row)),
  ]);
  const columns = [textColumn("Target"), textColumn("Class"), numberColumn("Label", 2), ...runColumns(2)];
  element("anchor-name").textContent = anchor;
  element("anchor-count").textContent = rows.length < total ? `The filters leave ${rows.length} of its ${total} rows.` : "";
  element("anchor").showModal(); // first, since what is hidden cannot be scrolled
  draw(element("anchor-rows"), columns, cells, { position: 2, sign: -1 });
}

const errorOrder = { position: 2, sign: -1 };
function update() {
  const kind = controls.by.value;
  const rows = filteredRows();
  const groups = new Map();
  for (const row of rows) {
    const name = nameOf(kind, row);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(row);
  }
  const cells = [...groups].map(([name, groupRows]) => [
    name,
    groupRows.length,
    ...data.runs.map((run) => meanError(run, groupRows)),
  ]);
  const columns = [textColumn(controls.by.selectedOptions[0].text), numberColumn("Rows", 0), ...runColumns(3)];
  draw(element("error-table"), columns, cells, errorOrder, kind === "anchor" && openAnchor);
  element("error-count").textContent = `${rows.length.toLocaleString("en")} of ${allRows.length.toLocaleString("en")} rows`;
}

const sharedCount = allRows.filter(isShared).length;
controls.shared.defaultChecked = sharedCount > 0;
controls.shared.parentElement.hidden = sharedCount === 0 || sharedCount === allRows.length;
for (const control of Object.values(controls)) control.addEventListener("input", update);
element("anchor-close").addEventListener("click", () => element("anchor").close());
// After Back, a browser fills the controls in again, later than this script and with no input event.
for (const event of ["pageshow", "popstate"]) window.addEventListener(event, () => setTimeout(update));
update();
