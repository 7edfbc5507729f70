// Fills the page for the namespace or the workload that its address names. Names go into it only as text.

const PAGE_SIZE = 16;
const MOST_ROWS = 100;
const MOST_RULES = 3;
const MOST_LISTED = 300;

const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function button(text, onclick, disabled = false) {
  return element("button", { onclick, disabled }, text);
}

// `focus` has the parties that the view is about, and `page` the namespaces or parties in the middle of its map.
function currentView() {
  const address = new URLSearchParams(location.hash.slice(1));
  const namespace = byNamespace.has(address.get("namespace")) ? address.get("namespace") : undefined;
  const party = byNamespace.get(namespace)?.find((it) => it.name === address.get("party"));
  const focus = party ? [party] : byNamespace.get(namespace);
  const items = focus ?? listedNamespaces;
  const first = Math.max(0, Math.min(Math.floor(address.get("first")) || 0, items.length - 1));
  return { address, namespace, party, focus, first, count: items.length, page: items.slice(first, first + PAGE_SIZE) };
}

function badge(some) {
  const { all, isolated, state } = isolationOf(some);
  const words = some.length > 1 ? `${isolated} of ${all}` : isolated ? "isolated" : "not isolated";
  return all ? element("span", { className: `badge ${state}`, title: "Isolated for ingress" }, words) : "";
}

function showList(view) {
  const words = byId("search").value.toLowerCase().split(" ").filter(Boolean);
  const onlyOpen = byId("only-open").checked;
  const isFiltered = words.length > 0 || onlyOpen;
  const isFound = (party) =>
    words.every((word) => party.name.toLowerCase().includes(word)) && (!onlyOpen || isolationOf([party]).state === "open");
  const items = listedNamespaces.flatMap((name) => {
    const all = byNamespace.get(name);
    const found = isFiltered || name === view.namespace ? all.filter((party) => party.isListed && isFound(party)) : [];
    if (isFiltered && found.length === 0) return [];
    const workloads = found.map((it) => ["workload", it.shortName, linkTo(name, it), [it], it === view.party]);
    return [["namespace", name, linkTo(name), all, name === view.namespace], ...workloads];
  });
  const limit = isFiltered ? MOST_LISTED : Infinity;
  const entries = items.slice(0, limit).map(([kind, text, href, some, isCurrent]) =>
    element("li", { className: `${kind} ${isCurrent ? "current" : ""}` }, element("a", { href }, text), badge(some)),
  );
  const rest = items.length > limit ? `${items.length - limit} more. Search to narrow the list.` : "";
  byId("list").replaceChildren(...entries, element("li", {}, items.length === 0 ? "Nothing matches." : rest));
}

function showHeading({ address, namespace, party, focus, first, count, page }) {
  const trail = [element("a", { href: "#" }, "All namespaces")];
  if (namespace) trail.push(" › ", element("a", { href: linkTo(namespace) }, namespace));
  if (party) trail.push(" › ", party.shortName);
  byId("trail").replaceChildren(...trail);
  const { all, isolated } = isolationOf(focus ?? []);
  const words = (isIsolated) => (isIsolated ? "isolated" : "not isolated");
  const status = party?.isolation
    ? [`Ingress is ${words(party.isolation.ingress)}. Egress is ${words(party.isolation.egress)}.`]
    : [all ? `${isolated} of ${all} workloads are isolated for ingress.` : ""];
  if (count > page.length) {
    const turn = (by) => () => {
      address.set("first", Math.max(0, first + by));
      location.hash = address;
    };
    status.push(` The map has ${first + 1} to ${first + page.length} of ${count}.`);
    status.push(button("Previous", turn(-PAGE_SIZE), first === 0), button("Next", turn(PAGE_SIZE), first + PAGE_SIZE >= count));
  }
  byId("status").replaceChildren(...status);
}

// A long name then breaks at a slash.
function breakable(name) {
  return name.split(/(?<=\/)/).flatMap((part) => [part, element("wbr")]);
}

function rulesCell(line) {
  const rules = rulesBehind(line.layer, ...endsOf(line));
  const entry = ({ reason, location }) => {
    const place = location ? ` ${location.file}${location.line ? `:${location.line}` : ""}` : "";
    return element("div", {}, reason, element("span", { className: "place" }, place));
  };
  const cell = element("td", {}, ...rules.slice(0, MOST_RULES).map(entry), rules.length === 0 ? "No policy decides." : "");
  if (rules.length > MOST_RULES) cell.append(button(`${rules.length - MOST_RULES} more`, () => cell.replaceChildren(...rules.map(entry))));
  return cell;
}

function showTable(heading, shownLines, limit = MOST_ROWS) {
  const row = (line) => {
    const change = line.layer.name === "allowed" ? "" : element("b", { className: line.layer.name }, `${line.layer.name} `);
    const cells = [[change, ...breakable(line.from.name)], breakable(line.to.name), [line.ports]].map((cell) => element("td", {}, ...cell));
    return element("tr", {}, ...cells, rulesCell(line));
  };
  byId("heading").replaceChildren(...heading);
  byId("rows").replaceChildren(...shownLines.slice(0, limit).map(row));
  const more = button("Show more", () => showTable(heading, shownLines, limit + MOST_ROWS));
  const rest = shownLines.length > limit ? [`There are ${shownLines.length - limit} more.`, more] : [];
  byId("more").replaceChildren(...(shownLines.length === 0 ? ["There are none."] : rest));
}

function show() {
  const view = currentView();
  const shownLines = linesOf(view.focus);
  showList(view);
  showHeading(view);
  drawMap(view, shownLines, ({ from, to, lines }) => {
    showTable([`${from.label} → ${to.label}`, button("Show all", show)], [...lines].map((line) => between(line, [from, to])));
    byId("heading").scrollIntoView({ block: "nearest" });
  });
  showTable(["Connections"], shownLines);
}

function showRemarks() {
  const { all, isolated } = isolationOf(parties.filter((party) => party.isListed));
  const [totals, ...events] = data.summary;
  const folded = (title, texts) => {
    const list = element("ul", {}, ...texts.map((text) => element("li", {}, text)));
    return texts.length === 0 ? [] : [element("details", {}, element("summary", {}, `${title} (${texts.length})`), list)];
  };
  document.title = byId("title").textContent = data.title;
  byId("totals").textContent = totals ?? `${isolated} of ${all} workloads are isolated for ingress.`;
  byId("remarks").append(
    ...data.incomplete.map((gap) => element("p", { className: "gap" }, `Not judged: ${gap}`)),
    ...folded("Changes", events),
    ...folded("Warnings", data.warnings),
  );
}

byId("search").oninput = byId("only-open").onchange = () => showList(currentView());
window.onhashchange = show;
showRemarks();
if (!location.hash && listedNamespaces.length === 1) history.replaceState(null, "", linkTo(listedNamespaces[0]));
show();
