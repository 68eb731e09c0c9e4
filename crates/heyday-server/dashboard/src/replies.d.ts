// What the dashboard reads of the server's replies.

interface Bounds {
  lower: number;
  upper: number;
}

interface LifeCycle {
  phase: string;
  started_at: string;
  peak_at: string;
  time_to_peak_s: number | null;
  time_to_peak_range_s: [number, number] | null;
}

interface Named {
  item_id: string;
  name?: string;
}

interface Listed extends Bounds, Named {
  rank: number;
  proven?: boolean;
  baseline?: number;
  velocity?: number;
  label?: string;
  users?: number;
  story?: Bounds & { related: string[] };
  life_cycle?: LifeCycle;
}

interface Frame {
  as_of: string | null;
  age_s?: number;
  window_start: string | null;
  window_end: string | null;
  reconciled_until?: string;
  total: number;
}

interface Totals {
  window_start: string | null;
  window_end: string | null;
  steps: { ts: string; total: number }[];
}

interface List extends Frame {
  others_at_most?: number;
  proven?: number;
  exact?: boolean;
  learning?: boolean;
  note?: string;
  items: Listed[];
}

interface Item extends Listed, Frame {
  trending: boolean;
  reason: string;
  held?: string;
}

interface Series {
  data_points: (Bounds & { ts: string; baseline?: number })[];
  episodes: { started_at: string; ended_at: string | null }[] | null;
}

interface Origin {
  posts: { id: string | null; ts: string; user_id?: string }[];
  first_place: { name: string; rose_at: string } | null;
  evidence: string;
}

interface Held {
  term: string;
  terms: string[];
  name?: string;
  signal: string;
  reason: string;
  scope: string | null;
  count: number;
  sample_ids: string[];
  held_since: string;
}

interface Campaign {
  accounts: { user_id: string }[];
  complete: boolean;
}

interface Rules {
  blocked: string[];
  approved: string[];
  aliases: Record<string, string>;
  banned: string[];
}

interface Decision {
  at: string;
  action: string;
  term?: string;
  to?: string;
  user_id?: string;
  moderator: string | null;
  reason: string | null;
}

interface Warnings {
  learning: boolean;
  warnings: (Named & { probability: number | null; count: number; latest_count: number })[];
}

interface Experiment {
  name: string;
  winner: string | null;
  reason: string;
  variants: { name: string; score: string; users: number; ctr: number | null; ctr_interval: [number, number] | null }[];
}

interface Shadow {
  scores: { score: string; overlap: number; items: (Named & { rank: number; live_rank: number | null })[] }[];
}

interface Scope {
  scope: string;
  name: string;
}

interface Overview {
  now: string;
  is_generated: boolean;
  is_admin: boolean;
  has_tokens: boolean;
  has_counts: boolean;
  is_event_clock: boolean;
  streams: { name: string; written_at: string | null }[];
  feeds?: Feed[];
  files: Files | null;
}

interface Feed {
  stream: string;
  service: string;
  state: "connecting" | "catching_up" | "live" | "down";
  cause: string | null;
  gap: { since: string; until: string } | null;
  read_until: string | null;
}

interface Files {
  names: string[];
  share: number | null;
  events: number;
  is_done: boolean;
  since: string | null;
  until: string | null;
}

interface Cause extends Bounds {
  where: string[];
  count: number;
  baseline: number;
  started_at: string;
}

interface Explanation {
  total: number;
  baseline: number;
  causes: Cause[];
}
