// The verdict, the figures and the notices above the map.

import { ago } from "./clock.js";
import { byId, counted, keyed, link, make, number, set } from "./dom.js";
import { show } from "./morph.js";
import { facts } from "./widgets.js";

/** @param {Status | null} status */
function verdict(status) {
  const { critical = 0, warning = 0 } = status?.findings ?? {};
  const counts = [critical && `${number(critical)} critical`, warning && counted(warning, "warning")];
  const state = status?.hold ? "needs approval" : status?.ready ? "healthy" : "not ready";
  return counts.filter(Boolean).join(", ") || state;
}

/**
 * @param {string} tone
 * @param {string} text
 * @param {...Child} rest
 */
function notice(tone, text, ...rest) {
  return keyed(text, make("p", tone, set(make("span", "", text), { role: "alert" }), ...rest));
}

/** @param {Status} status */
function notices({ standby, hold, frozen, withheld }) {
  const code = (/** @type {string} */ text) => make("code", "", text);
  return [
    standby?.leader === null
      ? notice(
          "critical",
          `No leader answers, so this is the last state that ${standby.asked} stored: `,
          standby.problem,
        )
      : standby?.problem && notice("warning", standby.problem),
    hold
      ? notice("warning", `${hold.message} `, code("topofleet approve"))
      : withheld &&
        withheld !== standby?.problem &&
        notice("warning", `The next topology is not published: ${withheld}`),
    frozen &&
      notice(
        "info",
        "Frozen ",
        ago(frozen.since),
        `: ${frozen.reason}. Schedulers get no changes until `,
        code("topofleet resume"),
      ),
  ];
}

/** @param {Status} status */
function figures({ nodes, leaf_groups, domains, agents, quarantine, revision, standby }) {
  const { connected, silent, never_seen } = agents;
  const count = (/** @type {string[]} */ ...states) =>
    quarantine.states.reduce((sum, { state, nodes }) => sum + (states.includes(state) ? nodes : 0), 0);
  const [drained, wouldDrain] = [count("drained", "draining", "releasing", "left-drained"), count("would-drain")];
  return facts(
    ["nodes", number(nodes.total)],
    ["unplaced", nodes.unplaced > 0 && link(number(nodes.unplaced), { group: "unplaced" })],
    ["leaf groups", number(leaf_groups)],
    ["NVLink domains", domains > 0 && number(domains)],
    [
      "agents connected",
      connected + silent > 0 && `${number(connected)} of ${number(connected + silent + never_seen)}`,
    ],
    ["drained", drained > 0 && link(number(drained), { quarantine: "" })],
    ["would be drained", wouldDrain > 0 && link(number(wouldDrain), { quarantine: "" })],
    revision
      ? [
          make("span", "", "published ", ago(revision.published_at)),
          link(`revision ${revision.number}`, { history: "" }),
        ]
      : ["published", "nothing"],
    [
      standby?.leader && standby.leader !== standby.asked ? `leader, via ${standby.asked}` : "leader",
      standby && link(standby.leader ?? "none", { system: "" }),
    ],
  );
}

/**
 * @param {Status | null} status The last one that arrived.
 * @param {string | null} trouble Why no newer one does.
 */
export function update(status, trouble) {
  const leaderless = status?.standby?.leader === null;
  const words = trouble ? "no contact" : leaderless ? "no leader" : verdict(status);
  const tone = trouble || leaderless ? "critical" : status?.health === "info" ? "ok" : status?.health;
  show(set(byId("health"), { class: `pill ${tone}` }), [words]);
  document.title = `${words} · topofleet`;
  document.body.classList.toggle("stale", trouble !== null || leaderless);

  const heard = status ? [" It last answered ", ago(status.now), ", and what you see may be out of date."] : [];
  show(byId("notices"), [trouble && notice("critical", trouble, ...heard), ...(status ? notices(status) : [])]);
  show(byId("figures"), status ? figures(status) : []);
}
