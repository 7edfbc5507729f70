// Draws the map: what is in focus in the middle, its sources on the left and its destinations on the right.

const [LEFT, MIDDLE, RIGHT] = [0, 1, 2];
const COLUMN_X = [2, 385, 868];
const NODE_WIDTH = 240;
const NODE_HEIGHT = 26;
const ROW_HEIGHT = 38;
const TOP = 44;
// The key of the box for everything in the middle.
const ALL = "*";
// The boxes for the workloads elsewhere whose connections with the middle are just those that they have with all.
const WIDE_OPEN = ["workloads that reach all", "workloads open to all"].map((label) => ({ key: label, label, isVague: true }));
// A side with more boxes than this gets one for the rest.
const MOST_AT_A_SIDE = 16;
// With more arrows than this, only those under the pointer have their ports.
const MOST_LABELS = 14;
// The same for the arcs, which lie closer together.
const MOST_ARC_LABELS = 5;

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
  node.append(...children);
  return node;
}

function shorten(text, length) {
  return text.length <= length ? text : `${text.slice(0, length / 2 - 3)}…${text.slice(-(length / 2 + 2))}`;
}

function linkTo(namespace, party) {
  return `#${new URLSearchParams(party ? { namespace, party: party.name } : { namespace })}`;
}

function partyBox(party, label) {
  const link = party.namespace && linkTo(party.namespace, party);
  return { key: party.name, title: party.name, parties: [party], label, link, isVague: !party.isWorkload, state: isolationOf([party]).state };
}

function namespaceBox(name) {
  const parties = byNamespace.get(name);
  return { key: `${name}/*`, parties, label: name, link: linkTo(name), state: isolationOf(parties).state };
}

// The middle of the map: its boxes, its parties, and the function that gives the keys of the boxes for some of those.
// One more box stands for all that the view is about, whether or not it is on this page of the map.
function middleOf({ namespace, party, focus, page }) {
  const members = focus ?? listedNamespaces.flatMap((name) => byNamespace.get(name));
  const label = namespace ? "every workload" : "every namespace";
  const all = { key: ALL, parties: members, label, isVague: true, isOptional: true };
  const boxes = namespace
    ? page.map((it) => ({ ...partyBox(it, it.shortName), isOptional: !party && !it.isWorkload }))
    : page.map(namespaceBox);
  const keyOf = (it) => (namespace ? it.name : `${it.namespace}/*`);
  const isAll = (some) => some.length === members.length && (namespace ? members : listedNamespaces).length > 1;
  const keysOf = (some) => (isAll(some) ? [all.key] : [...new Set(some.map(keyOf))]);
  return { boxes: [all, ...boxes], members, keysOf };
}

// The boxes for one end of a line that is not in the middle. Several workloads of a namespace share one.
function outerBoxes(end, isInMiddle, view) {
  if (end.isAll) return [{ key: end.name, label: end.name, isVague: true }];
  const groups = groupBy(membersOf(end.set).filter((party) => !isInMiddle(party)), (party) => party.namespace);
  return [...groups].flatMap(([name, some]) => {
    const areMany = some.length > 3 || (some.length > 1 && some.length === byNamespace.get(name)?.length);
    const isOneBox = name && (!view.namespace || areMany);
    return isOneBox ? [namespaceBox(name)] : some.map((party) => partyBox(party, party.isWorkload ? `${name}/${party.shortName}` : party.name));
  });
}

// The boxes of each column, and the arrows between them. Each arrow has the lines that it stands for.
function layOut(view, shownLines) {
  const { boxes: middle, members, keysOf } = middleOf(view);
  const columns = [new Map(), new Map(middle.map((box) => [box.key, { ...box, column: MIDDLE }])), new Map()];
  const onPage = new Set(view.namespace ? view.page : view.page.flatMap((name) => byNamespace.get(name)));
  const place = (column, box) => {
    if (!columns[column].has(box.key) && columns[column].size >= MOST_AT_A_SIDE) {
      box = { key: "…", label: "more, in the table below", isVague: true };
    }
    if (!columns[column].has(box.key)) columns[column].set(box.key, { ...box, column });
    return columns[column].get(box.key);
  };
  const arrows = new Map();
  const connect = (sources, destinations, line) => {
    for (const [from, to] of sources.flatMap((from) => destinations.map((to) => [from, to]))) {
      const key = JSON.stringify([from.column, from.key, to.column, to.key, line.layer.name]);
      if (!arrows.has(key)) arrows.set(key, { from, to, layer: line.layer, lines: new Set() });
      arrows.get(key).lines.add(line);
    }
  };
  for (const line of shownLines) {
    const ends = [line.from, line.to];
    // A line between everything and some workloads is drawn in full only where those workloads are.
    const named = line.from.isAll === line.to.isAll ? [] : membersOf((line.from.isAll ? line.to : line.from).set);
    const isElsewhere = named.length > 0 && named.every((party) => party.namespace && !onPage.has(party));
    if (isElsewhere && !view.namespace) continue;
    const inside = ends.map((end) => members.filter((party) => setHas(end.set, party.index)));
    const keys = inside.map(keysOf);
    const inner = keys.map((some) => some.map((key) => columns[MIDDLE].get(key)).filter(Boolean));
    // What is on another page of the map goes to the side.
    const outer = (side, column) => {
      if (isElsewhere && !ends[side].isAll && keys[side].length === 0) return [place(column, WIDE_OPEN[side])];
      const isDrawn = (party) => keys[side][0] === ALL || columns[MIDDLE].has(keysOf([party])[0]);
      const drawn = new Set(inside[side].filter(isDrawn));
      return outerBoxes(ends[side], (party) => drawn.has(party), view).map((box) => place(column, box));
    };
    // The box "everything" at the side already stands for those in the middle.
    if (!line.from.isAll && !line.to.isAll) connect(inner[0], inner[1], line);
    if (inner[1].length > 0) connect(outer(0, LEFT), inner[1], line);
    if (inner[0].length > 0) connect(inner[0], outer(1, RIGHT), line);
  }
  const used = new Set([...arrows.values()].flatMap((arrow) => [arrow.from, arrow.to]));
  const boxes = columns.map((column) => [...column.values()].filter((box) => used.has(box) || !box.isOptional));
  return { boxes, arrows: [...arrows.values()] };
}

// Gives each box its height on the map. A box at a side goes near those that it is connected to.
function arrange({ boxes, arrows }) {
  const rows = Math.max(1, ...boxes.map((column) => column.length));
  const spread = (column) => column.forEach((box, at) => (box.y = TOP + ((at + 0.5) * rows * ROW_HEIGHT) / column.length));
  spread(boxes[MIDDLE]);
  for (const column of [boxes[LEFT], boxes[RIGHT]]) {
    for (const box of column) {
      const others = arrows.flatMap(({ from, to }) => (from === box ? [to.y] : to === box ? [from.y] : []));
      box.y = others.reduce((sum, y) => sum + y, 0) / others.length;
    }
    spread(column.sort((a, b) => a.y - b.y));
  }
  return TOP + rows * ROW_HEIGHT + 12;
}

// An arrow within the middle is an arc on its right, which leaves a box below its centre and arrives above it.
function drawArrow(arrow) {
  const { from, to, layer } = arrow;
  const isArc = from.column === to.column;
  const [x1, y1] = [COLUMN_X[from.column] + NODE_WIDTH, from.y + (isArc ? 7 : 0)];
  const [x2, y2] = isArc ? [x1 + 7, to.y - 7] : [COLUMN_X[to.column] - 7, to.y];
  const reach = isArc ? Math.min(230, 24 + Math.abs(y2 - y1) / 2) : (x2 - x1) / 2;
  const d = `M${x1},${y1} C${x1 + reach},${y1} ${isArc ? x2 + reach : x2 - reach},${y2} ${x2},${y2}`;
  const ports = [...new Set([...arrow.lines].map((line) => line.ports))].join(" | ");
  const label = isArc
    ? { x: x1 + reach * 0.75 + 6, y: (y1 + y2) / 2 }
    : { x: x1 + (x2 - x1) * 0.7, y: y1 + (y2 - y1) * 0.8 - 7, "text-anchor": "middle" };
  return svg(
    "g",
    { class: `edge ${layer.name} ${isArc ? "arc" : ""}`, tabindex: 0, role: "button" },
    svg("title", {}, `${from.label} → ${to.label}: ${ports}`),
    svg("path", { class: "grip", d }),
    svg("path", { class: "line", d }),
    svg("path", { class: "head", d: `M${x2},${y2 - 4} v8 l${isArc ? -7 : 7},-4 z` }),
    svg("text", label, ports.length > 14 ? `${ports.split(/,| \|/)[0]}, …` : ports),
  );
}

function drawBox({ column, y, title, label, link, isVague, state }) {
  const x = COLUMN_X[column];
  return svg(
    link ? "a" : "g",
    { class: `node ${state ?? ""} ${isVague ? "vague" : ""}`, ...(link && { href: link }) },
    svg("title", {}, title ?? label),
    svg("rect", { x, y: y - NODE_HEIGHT / 2, width: NODE_WIDTH, height: NODE_HEIGHT, rx: 5 }),
    svg("circle", { cx: x + 11, cy: y, r: 4 }),
    svg("text", { x: x + (state ? 21 : 9), y }, shorten(label, 32)),
  );
}

// `choose` gets the arrow that is clicked.
function drawMap(view, shownLines, choose) {
  const layout = layOut(view, shownLines);
  const height = arrange(layout);
  const map = document.getElementById("map");
  const point = (isLit) => {
    map.classList.toggle("pointing", layout.arrows.some(isLit));
    layout.arrows.forEach((arrow) => arrow.element.classList.toggle("lit", isLit(arrow)));
  };
  const pointable = (element, isLit) => {
    element.onmouseenter = element.onfocus = () => point(isLit);
    element.onmouseleave = element.onblur = () => point(() => false);
    return element;
  };
  for (const arrow of layout.arrows) {
    arrow.element = pointable(drawArrow(arrow), (other) => other === arrow);
    arrow.element.onclick = () => {
      layout.arrows.forEach((other) => other.element.classList.toggle("chosen", other === arrow));
      choose(arrow);
    };
    arrow.element.onkeydown = (event) => event.key === "Enter" && arrow.element.onclick();
  }
  const captions = ["From", view.namespace ?? "Namespaces", "To"];
  map.setAttribute("viewBox", `0 0 ${COLUMN_X[RIGHT] + NODE_WIDTH + 2} ${height}`);
  map.setAttribute("class", layout.arrows.length > MOST_LABELS ? "crowded" : "");
  map.classList.toggle("tangled", layout.arrows.filter(({ from, to }) => from.column === to.column).length > MOST_ARC_LABELS);
  map.replaceChildren(
    svg("rect", { class: "frame", x: COLUMN_X[MIDDLE] - 14, y: 8, width: NODE_WIDTH + 28, height: height - 12, rx: 8 }),
    ...captions.map((text, column) => svg("text", { class: "caption", x: COLUMN_X[column], y: 26 }, shorten(text, 32))),
    ...layout.arrows.map((arrow) => arrow.element),
    ...layout.boxes.flat().map((box) => pointable(drawBox(box), ({ from, to }) => from === box || to === box)),
  );
}
