// The answer, and the questions that the page asks of it. Parties go by their index.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const { parties } = data;
parties.forEach((party, index) => {
  const prefix = `${party.namespace}/`;
  party.index = index;
  party.shortName = party.name.startsWith(prefix) ? party.name.slice(prefix.length) : party.name;
});
const lines = data.layers.flatMap((layer) => layer.lines.map((line) => ({ ...line, layer })));

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const byNamespace = groupBy(parties.filter((party) => party.namespace), (party) => party.namespace);
// A workload goes without its kind, unless another of its namespace has the same name.
for (const some of byNamespace.values()) {
  const bare = (party) => (party.isWorkload ? party.shortName.replace(/^[a-z]+\//, "") : party.shortName);
  groupBy(some, bare).forEach((alike, name) => alike.length === 1 && (alike[0].shortName = name));
}
const listedNamespaces = [...byNamespace.keys()].filter((name) => byNamespace.get(name).some((it) => it.isListed)).sort();

// A set is a sorted list of the indexes at which its runs of parties start and end.
function setHas(set, index) {
  const bounds = data.sets[set];
  let [low, high] = [0, bounds.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (bounds[middle] <= index) low = middle + 1;
    else high = middle;
  }
  return low % 2 === 1;
}

function membersOf(set) {
  const bounds = data.sets[set];
  const members = [];
  for (let at = 0; at < bounds.length; at += 2) {
    for (let index = bounds[at]; index < bounds[at + 1]; index++) members.push(parties[index]);
  }
  return members;
}

// How many of these parties are workloads, and how many of those are isolated for ingress.
function isolationOf(some) {
  const workloads = some.filter((party) => party.isWorkload && party.isolation);
  const isolated = workloads.filter((party) => party.isolation.ingress).length;
  const state = isolated === workloads.length ? "isolated" : isolated === 0 ? "open" : "partly";
  return { all: workloads.length, isolated, state: workloads.length === 0 ? "" : state };
}

// The rules of a layer that allow a connection from one of these parties to one of those.
function rulesBehind(layer, sources, destinations) {
  const rules = new Set();
  for (const [direction, subjects, peers] of [["ingress", destinations, sources], ["egress", sources, destinations]]) {
    for (const subjectClass of new Set(subjects.map((party) => party.class))) {
      for (const [number, allowed] of layer.uses[subjectClass]) {
        const rule = layer.rules[number];
        if (rule.direction === direction && peers.some((peer) => setHas(allowed, peer.index))) rules.add(rule);
      }
    }
  }
  return [...rules];
}

// The lines that bear on some parties or, given none, all lines. Each has `inside`: those of the parties at each end.
function linesOf(focus) {
  const inside = (end) => (focus ? focus.filter((party) => setHas(end.set, party.index)) : []);
  const all = lines.map((line) => ({ ...line, inside: [inside(line.from), inside(line.to)] }));
  if (!focus) return all;
  // What holds for everything, and so for these too, comes last.
  const isNamed = (line) => [line.from, line.to].some((end, side) => !end.isAll && line.inside[side].length > 0);
  const found = all.filter((line) => line.inside.some((some) => some.length > 0));
  return [...found.filter(isNamed), ...found.filter((line) => !isNamed(line))];
}

// A line without the pairs that are not between two boxes of the map. A box with no parties leaves its end whole.
function between(line, boxes) {
  const inside = [line.from, line.to].map(({ set }, side) => boxes[side].parties?.filter((it) => setHas(set, it.index)) ?? membersOf(set));
  return { ...line, inside, isNarrowed: true };
}

// The sources and the destinations of a line, without the pairs that have no end in the focus.
function endsOf(line) {
  const [sources, destinations] = line.inside;
  if (line.isNarrowed) return line.inside;
  return [
    sources.length > 0 && destinations.length === 0 ? sources : membersOf(line.from.set),
    destinations.length > 0 && sources.length === 0 ? destinations : membersOf(line.to.set),
  ];
}
