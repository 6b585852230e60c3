// The first view, which lists the findings, and that of the aggregator's own parts.

import { limitOf } from "./address.js";
import { ago, now } from "./clock.js";
import { counted, joined, link, make, number } from "./dom.js";
import { cards } from "./findings.js";
import { revisionRow } from "./history.js";
import { factList, note, row, section, title } from "./widgets.js";

/** A revision is news for this long. */
const DAY_MS = 86_400_000;
/** With more findings than fit a window, their kinds are counted first. */
const FEW = 5;

/** @type {{ at: string, revision: Revision | undefined }} Kept, since reading the history costs more than the rest. */
let latest = { at: "", revision: undefined };

/**
 * @param {Get} get
 * @param {Status} status
 */
async function news(get, { revision }) {
  if (!revision || revision.number < 2 || now() - Date.parse(revision.published_at) > DAY_MS) return undefined;
  const at = `${revision.number} ${revision.published_at}`;
  if (latest.at !== at)
    latest = { at, revision: /** @type {Past} */ (await get("api/v1/history", { limit: 1 })).revisions[0] };
  return latest.revision;
}

/** @type {Load} */
export async function overview({ get, address, status }) {
  /** @type {[Findings, Revision | undefined]} */
  const [found, revision] = await Promise.all([
    get("api/v1/findings", { silenced: true, limit: limitOf(address) }),
    news(get, status),
  ]);
  const kinds = status.findings.kinds.map(({ kind, severity, count }) =>
    link(`${kind} ${number(count)}`, { search: kind }, `chip ${severity}`),
  );
  return {
    content: [
      title("", found.total ? counted(found.total, "finding") : "No findings"),
      revision && make("ul", "callout info", revisionRow(revision, 2)),
      found.total === 0 && note(status.ready ? "Nothing is wrong." : "No topology is published yet."),
      found.total > FEW && make("p", "chips kinds", ...kinds),
      ...cards(found, address),
    ],
  };
}

/** @param {Standby} standby */
function heads({ asked, leader, leader_since, heads, notes }) {
  const rows = heads.map(({ name, role, version, revision, problem }) => {
    const since = role === "leader" && leader_since && make("span", "", "took over ", ago(leader_since));
    const facts = joined([
      name === asked && "serves this page",
      version && `version ${version}`,
      revision ? `revision ${revision}` : null,
      since,
    ]);
    // etcd names a leader until its lease ends.
    const isSilent = role === "leader" && leader === null;
    const isWell = ["leader", "standby"].includes(role) && !problem && !isSilent;
    return row(
      name,
      isWell ? "ok" : "critical",
      [make("b", "", name), role],
      make("span", "", ...facts),
      isSilent ? "does not answer" : problem,
    );
  });
  return section("Heads", null, make("ul", "", ...rows), ...notes.map((text) => note(text)));
}

/** @type {Load} */
export async function systemView({ status }) {
  const sources = status.sources.map(({ name, observed_at, error }) => {
    const age = observed_at ? make("span", "", "data from ", ago(observed_at)) : "not read yet";
    return row(name, error ? "critical" : "ok", [make("b", "", name)], error, age);
  });
  const engines = status.engines.map(({ name, ok, summary }) =>
    row(name, ok ? "ok" : "critical", [make("b", "", name)], summary),
  );
  const fabrics = status.fabrics.map(({ name, switches, nodes, compute }) => {
    const head = [make("span", "", "The one with ", link(name, { switch: name })), compute ? "compute" : "other"];
    return row(name, compute ? "ok" : "silenced", head, `${counted(switches, "switch")}, ${counted(nodes, "node")}`);
  });
  return {
    content: [
      title("", "System"),
      factList(
        ["Version", status.version],
        ["Started", ago(status.started_at)],
        ["Leader", !status.standby && "this head, which has no standby"],
      ),
      status.standby && heads(status.standby),
      section("Sources", sources.length, make("ul", "", ...sources)),
      section("Engines", engines.length, make("ul", "", ...engines)),
      section("Fabrics", fabrics.length, make("ul", "", ...fabrics)),
    ],
  };
}
