// Generated from /api/v1/openapi.json by `npm run schemas` in tests/browser. Do not edit.

export type paths = Record<string, never>;
export type webhooks = Record<string, never>;
export interface components {
  schemas: {
    Action:
      | "apply"
      | "roll"
      | "configure"
      | "delete"
      | "release"
      | "pause"
      | "resume"
      | "approve"
      | "cancel"
      | "rollback";
    AnyPlan:
      | components["schemas"]["Plan"]
      | components["schemas"]["Outlook"]
      | components["schemas"]["CampaignPlan"]
      | components["schemas"]["Campaign"];
    Campaign: {
      controls?: components["schemas"]["Action"][];
      follow_image?: boolean;
      image: string | null;
      images?: string[];
      run: components["schemas"]["Run"];
      sets: components["schemas"]["CampaignMember"][];
      target: components["schemas"]["CampaignId"];
      waves?: components["schemas"]["CampaignWave"][];
    };
    CampaignId: string;
    CampaignMember: {
      from?: string;
      image?: string;
      reason: string | null;
      run_id: components["schemas"]["RunId"] | null;
      state: components["schemas"]["Standing"];
      target: components["schemas"]["ScaleSetId"];
      to?: string;
      wave: number;
    };
    CampaignMembership: {
      state: components["schemas"]["Standing"];
      target: components["schemas"]["CampaignId"];
      wave: number;
    };
    CampaignPage: {
      items: components["schemas"]["Campaign"][];
      next: string | null;
      unreadable: string[];
    };
    CampaignPlan: {
      images: string[];
      left_out: components["schemas"]["LeftOut"][];
      likely_time: string;
      notes: string[];
      refusals: string[];
      sets: components["schemas"]["SetPlan"][];
      target: components["schemas"]["CampaignId"];
      waves: components["schemas"]["CampaignWave"][];
    };
    CampaignWave: {
      approval: boolean;
      bake: string;
      bake_ends_at?: string;
      checks: components["schemas"]["RolloutCheck"][];
      likely_time?: string;
      max_sets?: number;
      name: string;
      state: components["schemas"]["StageState"];
      wave: number;
    };
    Change: {
      disruption: components["schemas"]["Disruption"];
      field: string;
      new: string | null;
      old: string | null;
    };
    Chart: {
      new: (number | null)[];
      old: (number | null)[];
      start: string;
      step_seconds: number;
    };
    Check: {
      cure: string | null;
      detail: string;
      outcome: components["schemas"]["CheckOutcome"];
    } & {
      check: string;
    };
    CheckOutcome: "ok" | "warning" | "failed";
    CheckState:
      "pending" | "waiting" | "no_answer" | "passed" | "inconclusive" | "failed" | "timed_out" | "overridden";
    CheckTime: "before_run" | "before_instance" | "after_instance" | "after_stage" | "after_run" | "always";
    Checkup: {
      checks: components["schemas"]["Check"][];
      healthy: boolean;
    };
    Comparison: {
      change: number;
      chart: components["schemas"]["Chart"];
      could_miss: number;
      high: number;
      is_worse: boolean;
      low: number;
      new_count: number;
      new_value: number;
      old_count: number;
      old_value: number;
      stage: number;
    };
    Condition: "healthy" | "degraded" | "down" | "deleted";
    Diagnoses: {
      items: components["schemas"]["Diagnosis"][];
      target: components["schemas"]["ScaleSetId"];
    };
    Diagnosis: {
      checks: components["schemas"]["RolloutCheck"][];
      failed_in: components["schemas"]["RunId"] | null;
      health: components["schemas"]["Health"] | null;
      image: string | null;
      instance: components["schemas"]["InstanceId"];
      name: string;
      notes: string[];
      portal_url: string;
      power: components["schemas"]["Power"];
      private_ip: string | null;
      reason: string | null;
      serial_log: string | null;
      statuses: string[];
      taken_at: string;
      zone: string | null;
    };
    Disruption: "none" | "update" | "reimage" | "replace";
    Drift: {
      checked_at: string;
      deleted: boolean;
      drifted: boolean;
      error: string | null;
      fields: components["schemas"]["DriftedField"][];
      notes: string[];
      other_images: {
        [key: string]: components["schemas"]["InstanceId"][];
      };
      skipped: string | null;
      stale: components["schemas"]["InstanceId"][];
      target: components["schemas"]["ScaleSetId"];
    };
    DriftPage: {
      items: components["schemas"]["Drift"][];
      next: string | null;
      unreadable: string[];
    };
    DriftedField: {
      field: string;
      found: string | null;
      wanted: string | null;
    };
    Event:
      | "accepted"
      | "refused"
      | "started"
      | "planned"
      | "reimage_repeated"
      | "compared"
      | "surge"
      | "wave"
      | "held"
      | "rolling_back"
      | "restoring_model"
      | "drifted"
      | "ended";
    Export: {
      request: Record<string, unknown>;
      warnings: string[];
    };
    FleetPage: {
      items: components["schemas"]["Glance"][];
      next: string | null;
      unreadable: string[];
    };
    Glance: {
      action: components["schemas"]["Action"];
      campaign: components["schemas"]["CampaignMembership"] | null;
      condition: components["schemas"]["Condition"] | null;
      controls: components["schemas"]["Action"][];
      direction: components["schemas"]["Retreat"] | null;
      drift: string[];
      drifted: boolean | null;
      ended_at: string | null;
      health: components["schemas"]["SetHealth"] | null;
      image: string | null;
      instances: components["schemas"]["Tally"];
      name: string;
      queued: number;
      reason: string | null;
      resource_group: string;
      run_id: components["schemas"]["RunId"];
      started_at: string | null;
      state: components["schemas"]["State"];
      target: components["schemas"]["ScaleSetId"];
      waiting_for: string | null;
      waiting_until: string | null;
      wave: number | null;
    };
    Health: "healthy" | "unhealthy" | "initializing" | "unknown";
    HealthSource: "extension" | "probe" | "load_balancer" | "none";
    HistoryPage: {
      items: components["schemas"]["HistoryRow"][];
      next: string | null;
      unreadable: string[];
    };
    HistoryRow: ({
      actor: string | null;
      actor_verified: boolean;
      source: components["schemas"]["Source"];
    } & Record<string, unknown>) & {
      action: components["schemas"]["Action"] | null;
      changes: components["schemas"]["Change"][];
      detail: string | null;
      event: components["schemas"]["Event"];
      note: string | null;
      request_id: string;
      run_id: components["schemas"]["RunId"] | null;
      state: components["schemas"]["State"] | null;
      target: components["schemas"]["Target"] | null;
      time: string;
    };
    InputProblem: {
      column: number;
      field: string;
      line: number;
      message: string;
    };
    InstanceId: string;
    InstanceImpact: {
      delete: number;
      extra?: number;
      fewest_serving?: number;
      reimage: number;
      replace?: number;
      skip: number;
      total: number;
      update: number;
    };
    InstanceIssue: {
      instances: components["schemas"]["InstanceId"][];
      reason: string;
      verdict: components["schemas"]["IssueKind"];
    };
    InstanceState:
      | "current"
      | "pending"
      | "draining"
      | "updating"
      | "reimaging"
      | "recovering"
      | "done"
      | "failed"
      | "skipped";
    InstanceStatus: {
      extra: boolean;
      health: components["schemas"]["Health"] | null;
      id: components["schemas"]["InstanceId"];
      image: string | null;
      power: components["schemas"]["Power"];
      protected: boolean;
      reason: string | null;
      stage: components["schemas"]["InstanceState"];
      stale: boolean;
      version: string | null;
      zone: string | null;
    };
    InventoryRow: {
      computer_name: string | null;
      extra: boolean;
      health: components["schemas"]["ReportedHealth"];
      id: components["schemas"]["InstanceId"];
      image: string | null;
      name: string;
      power: components["schemas"]["Power"];
      published_at: string | null;
      reason: string | null;
      stage: components["schemas"]["InstanceState"];
      target: components["schemas"]["ScaleSetId"];
      version: string | null;
      zone: string | null;
    };
    IssueKind: "failed" | "skipped";
    Items_ScaleSetId: {
      items: string[];
    };
    LeftOut: {
      image: string | null;
      reason: string;
      runs_an_image: boolean;
      target: components["schemas"]["ScaleSetId"];
    };
    LiveSet: {
      health_source: components["schemas"]["HealthSource"];
      id: components["schemas"]["ScaleSetId"];
      image: string | null;
      instances: number;
      name: string;
      owner: string | null;
      stale: number;
    };
    LiveSetPage: {
      items: components["schemas"]["LiveSet"][];
      next: string | null;
      unreadable: string[];
    };
    Me: {
      actor: string | null;
      actor_verified: boolean;
      allowed_actions: string[];
      roles: components["schemas"]["Role"][];
      sign_in: components["schemas"]["SignInMethod"];
      version: string;
    };
    Outcome: "accepted" | "known";
    Outlook: {
      action: components["schemas"]["Action"];
      details?: string[];
      has_work: boolean;
      refusal: string | null;
      target: components["schemas"]["ScaleSetId"];
    };
    Outputs: {
      id: components["schemas"]["ScaleSetId"] | null;
      principal_id: string | null;
      unique_id: string | null;
    } & {
      [key: string]: unknown;
    };
    OwnImage: {
      image: string | null;
    };
    Page_InventoryRow: {
      items: {
        computer_name: string | null;
        extra: boolean;
        health: components["schemas"]["ReportedHealth"];
        id: components["schemas"]["InstanceId"];
        image: string | null;
        name: string;
        power: components["schemas"]["Power"];
        published_at: string | null;
        reason: string | null;
        stage: components["schemas"]["InstanceState"];
        target: components["schemas"]["ScaleSetId"];
        version: string | null;
        zone: string | null;
      }[];
      next: string | null;
      unreadable: string[];
    };
    Plan: ({
      changes: components["schemas"]["Change"][];
      kind: components["schemas"]["PlanKind"];
      notes: string[];
      refusals: string[];
    } & Record<string, unknown>) & {
      adopts: boolean;
      checks?: components["schemas"]["RolloutCheck"][];
      destination?: string;
      disruption: components["schemas"]["Disruption"];
      instances: components["schemas"]["InstanceImpact"];
      likely_time?: string;
      order?: string;
      rules?: {
        [key: string]: unknown;
      };
      stages?: components["schemas"]["RolloutStage"][];
      target: components["schemas"]["ScaleSetId"];
    };
    PlanKind: "create" | "update" | "replace" | "unchanged";
    Plans: {
      items: components["schemas"]["AnyPlan"][];
    };
    Policy: {
      drift: string;
      follow_image: {
        [key: string]: unknown;
      } | null;
      notify?: {
        [key: string]: unknown;
      }[];
      rollout: {
        [key: string]: unknown;
      };
    };
    Power: "running" | "unsettled" | "stopped" | "deallocated";
    Problem: {
      allow?: string;
      detail: string;
      problems?: components["schemas"]["InputProblem"][];
      sign_in?: components["schemas"]["SignInMethod"];
      status: number;
      stored?: components["schemas"]["Receipt"][];
      title: string;
      type: components["schemas"]["ProblemType"];
    };
    ProblemType:
      | "urn:rollset:problem:bad-input"
      | "urn:rollset:problem:not-signed-in"
      | "urn:rollset:problem:no-role"
      | "urn:rollset:problem:not-allowed"
      | "urn:rollset:problem:wrong-origin"
      | "urn:rollset:problem:unknown"
      | "urn:rollset:problem:no-route"
      | "urn:rollset:problem:wrong-method"
      | "urn:rollset:problem:declined"
      | "urn:rollset:problem:too-large"
      | "urn:rollset:problem:busy"
      | "urn:rollset:problem:azure"
      | "urn:rollset:problem:unavailable"
      | "urn:rollset:problem:failed";
    Receipt: {
      outcome: components["schemas"]["Outcome"];
      request_id: string;
      run_id: components["schemas"]["RunId"];
      target: components["schemas"]["Target"];
    };
    Receipts: {
      items: components["schemas"]["Receipt"][];
    };
    ReportedHealth: "healthy" | "unhealthy" | "unknown";
    Retreat: "cancelling" | "rolling_back";
    Role: "Reader" | "Operator" | "Approver";
    RolloutCheck: {
      checked_at?: string;
      comparison?: components["schemas"]["Comparison"];
      detail?: string;
      kind: string;
      name: string;
      state: components["schemas"]["CheckState"];
      when: components["schemas"]["CheckTime"];
    };
    RolloutStage: {
      approval: boolean;
      bake: string;
      bake_ends_at?: string;
      instances: number;
      state: components["schemas"]["StageState"];
    };
    Roster: {
      health: components["schemas"]["SetHealth"];
      items: components["schemas"]["InstanceStatus"][];
      listed_at: string;
      run_id: components["schemas"]["RunId"] | null;
      target: components["schemas"]["ScaleSetId"];
    };
    Run: {
      action: components["schemas"]["Action"];
      changes: components["schemas"]["Change"][];
      checks?: components["schemas"]["RolloutCheck"][];
      direction?: components["schemas"]["Retreat"];
      ended_at: string | null;
      id: components["schemas"]["RunId"];
      images?: components["schemas"]["RunImages"];
      instances: components["schemas"]["Tally"];
      note: string | null;
      reason: string | null;
      request_id: string;
      stages?: components["schemas"]["RolloutStage"][];
      started_at: string | null;
      state: components["schemas"]["State"];
      time_left?: string;
      waiting_for: string | null;
      waiting_until: string | null;
      warnings: string[];
    };
    RunId: string;
    RunImages: {
      asked?: string;
      before?: string;
      restored?: string;
    };
    ScaleSetId: string;
    Scope: string;
    SetHealth: {
      checked_at: string;
      condition: components["schemas"]["Condition"];
      down: number;
      serving: number;
      stopped: number;
      unreported?: boolean;
    };
    SetPlan: ({
      from?: string;
      image?: string;
      reason: string | null;
      run_id: components["schemas"]["RunId"] | null;
      state: components["schemas"]["Standing"];
      target: components["schemas"]["ScaleSetId"];
      to?: string;
      wave: number;
    } & Record<string, unknown>) & {
      has_work: boolean;
      instances: components["schemas"]["InstanceImpact"];
      likely_time: string;
      notes: string[];
      refusals: string[];
    };
    SignInMethod: "token" | "entra";
    Source: "cli" | "api" | "service_bus" | "event_grid" | "timer";
    StageState: "pending" | "rolling" | "baking" | "awaiting_approval" | "passed" | "stopped";
    Standing:
      | "pending"
      | "running"
      | "awaiting_approval"
      | "paused"
      | "blocked"
      | "succeeded"
      | "failed"
      | "skipped"
      | "rolling_back"
      | "rolled_back";
    State:
      | "queued"
      | "running"
      | "paused"
      | "awaiting_approval"
      | "succeeded"
      | "failed"
      | "halted"
      | "cancelled"
      | "rolled_back"
      | "superseded";
    Status: {
      controls?: components["schemas"]["Action"][];
      drift: components["schemas"]["Drift"] | null;
      health?: components["schemas"]["SetHealth"];
      outputs: components["schemas"]["Outputs"];
      policy?: components["schemas"]["Policy"];
      queued: components["schemas"]["Run"][];
      run: components["schemas"]["Run"];
      target: components["schemas"]["ScaleSetId"];
    };
    StatusPage: {
      items: components["schemas"]["Status"][];
      next: string | null;
      unreadable: string[];
    };
    Tally: {
      exceptions: components["schemas"]["InstanceIssue"][];
      extra?: number;
      failed: number;
      gone: number;
      in_progress: number;
      pending: number;
      skipped: number;
      total: number;
      updated: number;
    };
    Target: string;
  };
  responses: never;
  parameters: never;
  requestBodies: never;
  headers: never;
  pathItems: never;
}
export type $defs = Record<string, never>;
export type operations = Record<string, never>;
