// What the API replies, as far as the pages use it.

export type Page<T> = { total: number; items: T[] };

export type Cluster = {
  id: string;
  node_id: number;
  controller: number | null;
  brokers: { total: number; live: number };
  partitions: {
    total: number;
    under_replicated: number;
    below_minimum: number;
    offline: number;
    moving: number;
  };
};

export type Broker = {
  id: number;
  address: string | null;
  rack: string | null;
  cores: number;
  state: "live" | "fenced" | "stopped";
  duty: "serving" | "drained" | "leaving";
  controller: boolean;
  voter: boolean;
  leaders: number;
  replicas: number;
  leader_skew: number | null;
  replica_skew: number | null;
  safe_to_stop: boolean;
  reasons_not_to_stop: string[];
};

export type Bucket = { up_to_seconds: number | null; count: number };
export type LogDir = { path: string; online: boolean; used_bytes: number; free_bytes: number };
export type Load = {
  id: number;
  time_ms: number;
  records_in: number;
  bytes_in: number;
  bytes_out: number;
  cpu_seconds: number[];
  commit_lag: Bucket[];
  sync_time: Bucket[];
  log_dirs: LogDir[];
};
export type Loads = { brokers: Load[]; silent: number[] };

export type Setting = {
  key: string;
  value: string | null;
  source: "default" | "file" | "cluster" | "broker";
  needs_restart: boolean;
};

export type Topic = {
  name: string;
  internal: boolean;
  partitions: number;
  replication_factor: number;
  under_replicated: number;
  offline: number;
  moving: number;
};

export type TopicConfig = { key: string; value: string; overridden: boolean };

export type Partition = {
  partition: number;
  leader: number | null;
  core: number | null;
  replicas: number[];
  isr: number[];
  damaged: number[];
  under_replicated: boolean;
  moving_to: number[] | null;
  start_offset: number | null;
  end_offset: number | null;
};

export type Field = ({ text: string } | { base64: string }) & {
  size_bytes: number;
  truncated: boolean;
};
export type StoredRecord = {
  offset: number;
  timestamp: number | null;
  key: Field | null;
  value: Field | null;
  headers: { key: Field; value: Field | null }[];
  headers_left_out: number;
};
export type Records = {
  start_offset: number;
  end_offset: number;
  next_offset: number;
  items: StoredRecord[];
};

export type Group = { name: string; state: string; protocol: string; lag: number | null };
export type GroupDetails = Group & { assignor: string; members: number };
export type Member = {
  id: string;
  instance_id: string | null;
  client_id: string;
  host: string;
  partitions: number;
};
export type Place = {
  topic: string;
  partition: number;
  member_id: string | null;
  committed_offset: number | null;
  end_offset: number | null;
  lag: number | null;
};

export type Move = {
  topic: string;
  partition: number;
  from: number[];
  to: number[];
  automatic: boolean;
  copied_bytes: number | null;
  size_bytes: number | null;
};
export type Affected = { partitions: number };
