// The page's own shared types, and the parts of the aggregator's replies that it reads.

/** The keys and values of the address's fragment. */
type Address = Record<string, string>;
/** What is not a node or a string is left out. */
type Child = Node | string | false | null | undefined;
type Get = (path: string, query?: Record<string, string | number | boolean>) => Promise<any>;
type Load = (asked: { get: Get; address: Address; name: string; status: Status }) => Promise<Page>;

interface View {
  kind: string;
  name: string;
  load: Load;
  /** The name of its tab, if it has one. */
  tab?: string;
  searches?: boolean;
}

interface Page {
  content: Child[];
  /** Those that the map picks out. */
  nodes?: string[] | null;
  /** Where Enter in the search box leads. */
  best?: Address;
}

/** A square of the map. */
interface Cell {
  name: string;
  element: HTMLElement;
  /** The groups above it, from the root. The cells of a leaf group share one array. */
  path: string[];
  domain: Run["domain"];
}

type Health = "ok" | "info" | "warning" | "critical";

interface Status {
  now: string;
  started_at: string;
  generation: number;
  version: string;
  health: Health;
  ready: boolean;
  revision: { number: number; published_at: string } | null;
  frozen: { since: string; reason: string } | null;
  hold: { message: string } | null;
  withheld: string | null;
  quarantine: QuarantineSummary;
  standby?: Standby | null;
  nodes: { total: number; unplaced: number };
  leaf_groups: number;
  domains: number;
  agents: { connected: number; silent: number; never_seen: number };
  findings: { critical: number; warning: number; kinds: { kind: string; severity: Health; count: number }[] };
  fabrics: { name: string; switches: number; nodes: number; compute: boolean }[];
  sources: { name: string; observed_at: string | null; error: string | null }[];
  engines: { name: string; ok: boolean; summary: string }[];
}

interface Standby {
  asked: string;
  leader: string | null;
  leader_since: string | null;
  problem: string | null;
  heads: { name: string; role: string; version: string | null; revision: number | null; problem: string | null }[];
  notes: string[];
}

interface End {
  device: string;
  port: string;
  label?: string;
  rack?: string;
  unit?: string;
}

interface Finding {
  id: string;
  kind: string;
  severity: Health;
  nodes: string[];
  switches: string[];
  cables: { ends: End[] }[];
  message: string;
  remedy: string;
  above: boolean;
  since: string | null;
  silence: { reason: string; expires_at: string } | null;
}

interface Findings {
  total: number;
  findings: Finding[];
}

interface Port {
  device: string;
  guid: string | null;
  lid: number | null;
  rate: string | null;
  switch: string | null;
  switch_port: string | null;
  expected: End | null;
  up: boolean;
  compute: boolean;
  source: string;
  observed_at: string;
  findings: string[];
}

interface Affinity {
  pci_address: string;
  numa_node: number | null;
  pcie_link: string | null;
  distance: string | null;
  devices: string[];
}

/** The ports that each GPU sends over, by its PCI address. */
type Pairs = Record<string, string[]>;

interface NodeDetail {
  name: string;
  health: Health;
  path: string[];
  block: string;
  domain: string | null;
  domain_evidence: string | null;
  quarantine: QuarantineCase | null;
  reason: string;
  absent_since: string | null;
  driver: string | null;
  agent: { state: string; version: string | null; silent_since: string | null };
  gpus: {
    index: number;
    name: string | null;
    summary: string;
    location: { chassis_serial: string; slot: number; tray: number } | null;
  }[];
  affinity: Affinity[];
  ports: Port[];
  findings: Finding[];
}

interface SwitchCable {
  port: string;
  far: End;
  leads: string;
  up: boolean;
  rate: string | null;
  findings: string[];
}

interface Switch {
  name: string;
  guid: string | null;
  up: boolean;
  group: string | null;
  tier: number | null;
  hostlist: string;
  nodes: string[];
  losses: { hostlist: string; nodes: number; cut_off: boolean; what: string }[];
  cables: SwitchCable[];
  lost_switch_cables: number;
  findings: Finding[];
}

/** Any part of the cluster, with the nodes that depend on it. */
interface Part {
  nodes: string[];
  hostlist: string;
  findings: Findings;
}

interface GroupDetail extends Part {
  name: string;
  path: string[];
  children: string[];
  switches: { name: string; up: boolean }[];
  domains: string[];
}

interface DomainDetail extends Part {
  name: string;
  id: string;
  blocks: string[];
  split_from: string[];
  groups: string[];
}

interface Plug extends End {
  kind: "node" | "switch" | null;
}

interface Cable extends Part {
  ends: Plug[];
  up: boolean | null;
  rate: string | null;
  link: Link | null;
}

interface OneFinding extends Part {
  domains: string[];
  links: Link[];
}

interface Hit {
  kind: string;
  name: string;
  port: string | null;
  note: string;
}

interface Results extends Part {
  sections: { kind: string; total: number; hits: Hit[] }[];
  best: Hit | null;
  remark: string | null;
}

interface Tally {
  errors: number;
  drops: number;
}

interface Link {
  ends: End[];
  faulty: boolean;
  last_hour: Tally;
  last_day: Tally;
  history: { start: string; seconds: number; tally: Tally }[];
}

interface Links {
  total: number;
  links: Link[];
}

interface Revision {
  number: number;
  at: string;
  cause: string;
  diff: {
    summary: string;
    added_hostlist: string;
    removed_hostlist: string;
    moves: { level: string; from: string | null; to: string | null; hostlist: string }[];
    renamed: { from: string; to: string }[];
    block_sizes?: number[][];
  };
}

interface FindingEvent {
  at: string;
  id: string;
  kind: string;
  severity: Health;
  hostlist: string;
  message: string;
  above: boolean;
  began: string | null;
  ended: string | null;
}

interface Replacement {
  at: string;
  part: string;
  device: string;
  message: string;
}

interface Past {
  revisions: Revision[];
  findings: FindingEvent[];
  replacements: Replacement[];
  more: boolean;
  kept_since: string | null;
}

interface QuarantineSummary {
  apply: string;
  max_nodes: number;
  paused: string | null;
  states: { state: string; nodes: number; hostlist: string }[];
}

interface QuarantineCase {
  node: string;
  state: string;
  kind: string;
  message: string;
  since: string | null;
  due: string | null;
  obstacle: string | null;
}

interface Quarantine extends QuarantineSummary {
  cases: QuarantineCase[];
}

interface Failure {
  check: string | null;
  message: string;
  finding: string | null;
}

interface Rack {
  name: string;
  nodes: string[];
  hostlist: string;
  pass: boolean;
  checks: { name: string; pass: boolean | null }[];
  failures: Failure[];
}

interface Task {
  step: number;
  rack: string;
  action: string;
  cable: End | null;
  from: End | null;
  to: End | null;
  freed_by: number | null;
  kind: string;
  finding: string;
  message: string;
  remedy: string;
}

interface Signoff {
  pass: boolean;
  groups: Rack[];
  elsewhere: Failure[];
  ready: string[];
  ready_hostlist: string;
  work: Task[];
}

interface Run {
  domain: { block: string; split_from: string[] } | null;
  nodes: string[];
}

interface Group {
  name: string;
  children: Group[];
  runs: Run[];
}

/** Each node that is not plainly sound, with its CSS classes. */
type Marks = Record<string, string>;
