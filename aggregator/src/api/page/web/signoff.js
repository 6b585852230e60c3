// Whether each rack is fit to hand over, and the work that is left.

import { limitOf, ofCable } from "./address.js";
import { Refused } from "./api.js";
import { counted, joined, keyed, link, make, number, prose, set } from "./dom.js";
import { cableName, hostlist, more, nodeSection, note, pill, row, section, title } from "./widgets.js";

/** @param {boolean} pass */
function verdict(pass) {
  return pass ? pill("ok", "passes") : pill("critical", "fails");
}

/** @param {Rack[]} racks */
function table(racks) {
  const heads = (racks[0]?.checks ?? []).map(({ name }) => set(make("th", "", name), { scope: "col" }));
  const rows = racks.map(({ name, checks }) => {
    const cells = checks.map(({ pass }) => {
      const [tone, sign, word] =
        pass === null ? ["silenced", "–", "not checked"] : pass ? ["ok", "✓", "passes"] : ["critical", "✗", "fails"];
      return set(make("td", tone, sign), { "aria-label": word });
    });
    return keyed(name, make("tr", "", set(make("th", "", link(name, { signoff: name })), { scope: "row" }), ...cells));
  });
  const unchecked = racks.some(({ checks }) => checks.some(({ pass }) => pass === null));
  return [
    make("table", "checks", make("thead", "", make("tr", "", make("td", ""), ...heads)), make("tbody", "", ...rows)),
    unchecked && note("A dash is a check that lacks the evidence for the whole rack, and has found nothing."),
  ];
}

/** @param {Failure[]} failures */
function failureList(failures) {
  const rows = failures.map(({ check, message, finding }) =>
    row(
      finding ?? message,
      "critical",
      [make("b", "", link(check ?? "finding", finding ? { finding } : null))],
      message,
    ),
  );
  return make("ul", "", ...rows);
}

/** @param {Task} task */
function taskRow({ step, rack, action, cable, from, to, freed_by, kind, finding, message, remedy }) {
  /** @type {(word: string, end: End | null) => Child} */
  const at = (word, end) =>
    end && `${word} ${cableName([end])}${end.label ? ` (${end.label})` : ""}${end.port ? "" : ", any free port"}`;
  const what = link(cable ? `the cable of ${cableName([cable])}` : kind, (cable && ofCable([cable])) ?? { finding });
  const head = [make("b", "", `${step}. ${action === "attend" ? "attend to" : action} `, what), rack];
  const way = joined(
    [at(action === "repair" ? "at" : "from", from), at("to", to), freed_by ? `which step ${freed_by} frees` : null],
    ", ",
  );
  const lines = cable ? [make("span", "", ...way)] : [message, make("span", "", ...prose(remedy))];
  return row(`${finding} ${step}`, "warning", head, ...lines);
}

/**
 * @param {Task[]} tasks
 * @param {Address} address
 */
function workOrder(tasks, address) {
  const limit = limitOf(address);
  const paper = note(...prose("`topofleet signoff --html` writes the work order for printing."));
  return section(
    "Work order",
    tasks.length,
    make("ul", "", ...tasks.slice(0, limit).map(taskRow)),
    more(address, limit, tasks.length),
    paper,
  );
}

/** @type {Load} */
export async function signoffView({ get, address }) {
  /** @type {Signoff} */
  const { pass, groups, elsewhere, ready, ready_hostlist, work } = await get("api/v1/signoff");
  const [failing, limit] = [groups.filter((rack) => !rack.pass), limitOf(address)];
  const racks = [...failing, ...groups.filter((rack) => rack.pass)].slice(0, limit);
  return {
    nodes: failing.length ? failing.flatMap(({ nodes }) => nodes) : null,
    content: [
      title("", "Sign-off", verdict(pass)),
      note(`${number(groups.length - failing.length)} of ${counted(groups.length, "leaf group")} pass.`),
      ...table(racks),
      more(address, limit, groups.length),
      section(
        "Elsewhere",
        elsewhere.length,
        failureList(elsewhere.slice(0, limit)),
        more(address, limit, elsewhere.length),
      ),
      workOrder(work, address),
      section("Nodes that are ready for jobs", ready.length, hostlist(ready_hostlist)),
    ],
  };
}

/** @type {Load} */
export async function rackView({ get, name, address }) {
  /** @type {Signoff} */
  const { groups, work } = await get("api/v1/signoff");
  const rack = groups.find((group) => group.name.toLowerCase() === name.toLowerCase());
  if (!rack) throw new Refused(404, `no leaf group is called ${name}`);
  const tasks = work.filter((task) => rack.failures.some(({ finding }) => finding === task.finding));
  return {
    nodes: rack.nodes,
    content: [
      title("sign-off", rack.name, link("The group", { group: rack.name }, "action"), verdict(rack.pass)),
      ...table([rack]),
      section("Failures", rack.failures.length, failureList(rack.failures)),
      workOrder(tasks, address),
      nodeSection("Nodes", rack, address),
    ],
  };
}
