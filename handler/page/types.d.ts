// The page's names for the API's types, which are generated into schemas.d.ts.

import type { components } from "./schemas.js";

type Schemas = components["schemas"];

export type Caller = Schemas["Me"];
export type Campaign = Schemas["Campaign"];
export type Change = Schemas["Change"];
export type Chart = Schemas["Chart"];
export type Check = Schemas["RolloutCheck"];
export type CheckState = Schemas["CheckState"];
export type Comparison = Schemas["Comparison"];
export type Counts = Schemas["Tally"];
export type Diagnosis = Schemas["Diagnosis"];
export type Drift = Schemas["Drift"];
export type FleetRow = Schemas["Glance"];
export type Health = Schemas["SetHealth"];
export type HistoryRow = Schemas["HistoryRow"];
export type Instance = Schemas["InstanceStatus"];
export type InstanceState = Schemas["InstanceState"];
export type Listing = Schemas["Roster"];
export type Member = Schemas["CampaignMember"];
export type MemberState = Schemas["Standing"];
export type Retreat = Schemas["Retreat"];
export type Role = Schemas["Role"];
export type Run = Schemas["Run"];
export type RunState = Schemas["State"];
export type SetStatus = Schemas["Status"];
export type StageState = Schemas["StageState"];
export type Wave = Schemas["CampaignWave"];

export type Control = Extract<Schemas["Action"], "approve" | "pause" | "resume" | "cancel" | "rollback">;
export type Page<T> = Omit<Schemas["FleetPage"], "items"> & { items: T[] };
export type Status = SetStatus | Campaign;

/** A plan, or for a request that has none, whether it would be refused. */
export type DryRun = Partial<Schemas["Plan"] & Schemas["Outlook"]>;
