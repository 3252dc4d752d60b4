// The table of errors. Users' phrases only ever go into the page as text nodes.
const data = JSON.parse(document.getElementById("error-data").textContent);
const element = (id) => document.getElementById(id);
const [by, filter, shared] = ["error-by", "error-filter", "error-shared"].map(element);
const allRows = data.label.map((_, row) => row);
const sharedRows = allRows.filter((row) => data.runs.every((run) => run.scores[row] !== null));
const names = data.runs.map((run) => run.name);
const keys = {
  anchor: (row) => data.anchors[data.anchor[row]],
  class: (row) => data.classes[data.class[row]] || "none",
  rating: (row) => (Math.round(4 * data.label[row]) / 4).toFixed(2),
};

function error(run, rows) {
  let [total, count] = [0, 0];
  for (const row of rows) {
    if (run.scores[row] === null) continue;
    total += (run.scores[row] / 1000 - data.label[row]) ** 2;
    count += 1;
  }
  return count ? Math.sqrt(total / count) : null;
}

function button(text, onClick) {
  const node = Object.assign(document.createElement("button"), { textContent: text });
  node.addEventListener("click", onClick);
  return node;
}

// `digits` has null for a column of text. `order` is the sorted column and its direction.
function draw(table, header, digits, rows, order, onOpen) {
  const { column, sign } = order;
  rows.sort((one, other) => {
    const [a, b] = [one[column], other[column]];
    if (a === null || b === null) return (a === null) - (b === null);
    return sign * (digits[column] === null ? a.localeCompare(b) : a - b);
  });
  const body = document.createElement("tbody");
  const top = body.insertRow();
  header.forEach((title, at) => {
    const cell = top.appendChild(document.createElement("th"));
    if (digits[at] !== null) cell.className = "number";
    if (at === column) cell.ariaSort = sign > 0 ? "ascending" : "descending";
    cell.append(button(title, () => {
      order.sign = at === column ? -sign : digits[at] === null ? 1 : -1;
      order.column = at;
      draw(table, header, digits, rows, order, onOpen);
    }));
  });
  for (const row of rows) {
    const line = body.appendChild(document.createElement("tr"));
    row.forEach((value, at) => {
      const cell = line.insertCell();
      cell.className = digits[at] === null ? "text" : "number";
      if (at === 0 && onOpen) cell.append(button(value, () => onOpen(value)));
      else cell.append(digits[at] === null ? value : value?.toFixed(digits[at]) ?? "-");
    });
  }
  table.replaceChildren(body);
}

function openAnchor(anchor) {
  const rows = allRows.filter((row) => keys.anchor(row) === anchor).map((row) => [
    data.target[row],
    keys.class(row),
    data.label[row],
    ...data.runs.map((run) => (run.scores[row] === null ? null : run.scores[row] / 1000)),
  ]);
  element("anchor-name").textContent = anchor;
  const [header, digits] = [["Target", "Class", "Label", ...names], [null, null, 2, ...names.map(() => 2)]];
  draw(element("anchor-rows"), header, digits, rows, { column: 2, sign: -1 });
  element("anchor").showModal();
}

const order = { column: 2, sign: -1 };
function update() {
  const text = filter.value.trim().toLowerCase();
  const groups = new Map();
  for (const row of shared.checked ? sharedRows : allRows) {
    const cells = [keys.anchor(row), keys.class(row), keys.rating(row)];
    if (text && !cells.some((cell) => cell.toLowerCase().includes(text))) continue;
    const key = keys[by.value](row);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(row);
  }
  const rows = [...groups].map(([key, own]) => [key, own.length, ...data.runs.map((run) => error(run, own))]);
  const [header, digits] = [[by.selectedOptions[0].text, "Rows", ...names], [null, 0, ...names.map(() => 3)]];
  draw(element("error-table"), header, digits, rows, order, by.value === "anchor" && openAnchor);
}

shared.checked = sharedRows.length > 0;
shared.parentElement.hidden = [0, allRows.length].includes(sharedRows.length);
for (const control of [by, filter, shared]) control.addEventListener("input", update);
element("anchor-close").addEventListener("click", () => element("anchor").close());
update();
