openapi: 3.1.0
info:
  title: rollset
  description: >-
    Deploys Azure VM scale sets and rolls changes through them. The caller needs one of an operation's `x-roles`.
    Replies may gain members, and enumerations may gain values.
security: [{ bearer: [] }]

paths:
  /api/v1/me:
    get:
      operationId: me
      summary: Who the caller is, and what it may do
      x-roles: [Reader]
      responses:
        "200": { description: The caller, content: { application/json: { schema: { $ref: "#/components/schemas/Me" } } } }
        default: &problem { $ref: "#/components/responses/Problem" }
  /api/v1/openapi.json:
    get:
      operationId: openApi
      summary: This document
      x-roles: [Reader]
      responses:
        "200": { description: This document, content: { application/json: { schema: { type: object } } } }
        default: *problem
  /api/v1/doctor:
    get:
      operationId: doctor
      summary: The server's own credential, roles and endpoints, with a cure for each fault
      x-roles: [Reader]
      responses:
        "200": { description: The findings, content: { application/json: { schema: { $ref: "#/components/schemas/Checkup" } } } }
        default: *problem
  /api/v1/fleet:
    get:
      operationId: fleet
      summary: Every scale set in a line, from the store alone
      x-roles: [Reader]
      parameters: [&limit { $ref: "#/components/parameters/limit" }, &after { $ref: "#/components/parameters/after" }]
      responses:
        "200": { description: A page, content: { application/json: { schema: { $ref: "#/components/schemas/FleetPage" } } } }
        default: *problem
  /api/v1/sets:
    get:
      operationId: sets
      summary: Every scale set's status
      x-roles: [Reader]
      parameters: [*limit, *after]
      responses:
        "200": { description: A page, content: { application/json: { schema: { $ref: "#/components/schemas/StatusPage" } } } }
        default: *problem
  /api/v1/status:
    get:
      operationId: status
      summary: The status of one scale set or campaign
      x-roles: [Reader]
      parameters:
        - &target { $ref: "#/components/parameters/target" }
        - { name: run_id, in: query, description: Show this run in place of the current one., schema: { type: string } }
      responses:
        "200":
          description: As `rollset status ID --json`
          content:
            application/json:
              schema: { oneOf: [$ref: "#/components/schemas/Status", $ref: "#/components/schemas/Campaign"] }
        default: *problem
  /api/v1/instances:
    get:
      operationId: instances
      summary: One set's instances, and where each stands in its run
      description: Azure's listing is shared for one poll interval, and rationed. The stages are always current.
      x-roles: [Reader]
      parameters: [*target]
      responses:
        "200": { description: The instances, content: { application/json: { schema: { $ref: "#/components/schemas/Roster" } } } }
        default: *problem
  /api/v1/history:
    get:
      operationId: history
      summary: Who asked for what, and what came of it
      x-roles: [Reader]
      parameters:
        - { name: target, in: query, description: Only this scale set's or campaign's rows., schema: { type: string } }
        - { name: run_id, in: query, description: Only this run's rows., schema: { type: string } }
        - { name: order, in: query, description: Which come first., schema: { enum: [oldest, newest], default: oldest } }
        - *limit
        - *after
      responses:
        "200": { description: A page, content: { application/json: { schema: { $ref: "#/components/schemas/HistoryPage" } } } }
        default: *problem
  /api/v1/drift:
    get:
      operationId: drift
      summary: Checks the watched sets against Azure now, and neither stores nor repairs anything
      x-roles: [Reader]
      parameters:
        - { name: target, in: query, description: Only this scale set., schema: { type: string } }
        - *limit
        - *after
      responses:
        "200": { description: A page, content: { application/json: { schema: { $ref: "#/components/schemas/DriftPage" } } } }
        default: *problem
  /api/v1/live-sets:
    get:
      operationId: liveSets
      summary: The scale sets that Azure has in a scope, whoever manages them
      x-roles: [Reader]
      parameters:
        - { name: scope, in: query, required: true, schema: { $ref: "#/components/schemas/Scope" } }
        - *limit
        - *after
      responses:
        "200": { description: A page, content: { application/json: { schema: { $ref: "#/components/schemas/LiveSetPage" } } } }
        default: *problem
  /api/v1/export:
    get:
      operationId: export
      summary: A live scale set as a request
      x-roles: [Reader]
      parameters: [*target]
      responses:
        "200": { description: The request, content: { application/json: { schema: { $ref: "#/components/schemas/Export" } } } }
        default: *problem
  /api/v1/requests:
    post:
      operationId: submit
      summary: Stores up to 100 requests
      description: "`approve` needs Approver, and every other action Operator."
      x-roles: [Operator, Approver]
      parameters: [&key { $ref: "#/components/parameters/key" }]
      requestBody: { $ref: "#/components/requestBodies/Requests" }
      responses:
        "202": { description: All are stored, content: { application/json: { schema: { $ref: "#/components/schemas/Receipts" } } } }
        default: *problem
  /api/v1/plan:
    post:
      operationId: plan
      summary: Says what up to 100 requests would do
      description: Each needs the role that submitting it would.
      x-roles: [Operator, Approver]
      requestBody: { $ref: "#/components/requestBodies/Requests" }
      responses:
        "200": { description: A plan for each, content: { application/json: { schema: { $ref: "#/components/schemas/Plans" } } } }
        default: *problem
  /api/v1/campaigns:
    get:
      operationId: campaigns
      summary: The current or last campaign of every image and scope
      x-roles: [Reader]
      parameters: [*limit, *after]
      responses:
        "200": { description: A page, content: { application/json: { schema: { $ref: "#/components/schemas/CampaignPage" } } } }
        default: *problem
    post:
      operationId: startCampaign
      summary: Rolls the sets of a scope, as one campaign
      x-roles: [Operator]
      parameters: [*key]
      requestBody: { $ref: "#/components/requestBodies/Campaign" }
      responses: &stored { "202": { $ref: "#/components/responses/Receipt" }, default: *problem }
  /api/v1/campaigns/plan:
    post:
      operationId: planCampaign
      summary: Says which sets such a campaign would take in, and in which waves
      x-roles: [Operator]
      requestBody: { $ref: "#/components/requestBodies/Campaign" }
      responses:
        "200": { description: The campaign, content: { application/json: { schema: { $ref: "#/components/schemas/Campaign" } } } }
        default: *problem
  /api/v1/controls/pause:
    post:
      operationId: pause
      summary: Starts no more instances
      x-roles: [Operator]
      parameters: [*key]
      requestBody: &control { $ref: "#/components/requestBodies/Control" }
      responses: *stored
  /api/v1/controls/resume:
    post:
      operationId: resume
      summary: Goes on from a pause or a halt
      x-roles: [Operator]
      parameters: [*key]
      requestBody: *control
      responses: *stored
  /api/v1/controls/approve:
    post:
      operationId: approve
      summary: Goes on past the canary
      x-roles: [Approver]
      parameters: [*key]
      requestBody: *control
      responses: *stored
  /api/v1/controls/cancel:
    post:
      operationId: cancel
      summary: Stops a run for good, leaving the model as it is
      x-roles: [Operator]
      parameters: [*key]
      requestBody: *control
      responses: *stored
  /api/v1/controls/rollback:
    post:
      operationId: rollback
      summary: Restores the model from before the last run that changed it
      x-roles: [Operator]
      parameters: [*key]
      requestBody: *control
      responses: *stored

components:
  securitySchemes:
    bearer:
      type: http
      scheme: bearer
      description: In Azure, an Entra token for the app's audience. On one machine, the token that `rollset serve` prints.

  parameters:
    limit: { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 1000, default: 100 } }
    after: { name: after, in: query, description: The `next` of the page before., schema: { type: string } }
    target: { name: target, in: query, required: true, schema: { $ref: "#/components/schemas/Target" } }
    key:
      name: Idempotency-Key
      in: header
      description: The `request_id` of any request that names none. With either, a call is safe to repeat.
      schema: { type: string, minLength: 1, maxLength: 128 }

  requestBodies:
    Requests:
      required: true
      description: As in a file, of at most 4 MiB, but with no `env` or `file` reference.
      content:
        application/json: { schema: { $ref: "#/components/schemas/Requests" } }
        application/yaml: { schema: { $ref: "#/components/schemas/Requests" } }
    Control:
      required: true
      content:
        application/json:
          schema:
            type: object
            required: [target]
            additionalProperties: false
            properties:
              target: { $ref: "#/components/schemas/Target" }
              run_id: { type: [string, "null"], description: Act only on this run. }
              note: &maybe { type: [string, "null"] }
              request_id: *maybe
    Campaign:
      required: true
      content:
        application/json:
          schema:
            type: object
            required: [scope]
            additionalProperties: false
            properties:
              scope: { $ref: "#/components/schemas/Scope" }
              tags: { type: array, maxItems: 50, items: { type: string, description: NAME=VALUE } }
              image: *maybe
              rollout: { $ref: "#/components/schemas/Requests/definitions/rollout" }
              note: *maybe
              request_id: *maybe

  responses:
    Receipt: { description: It is stored, content: { application/json: { schema: { $ref: "#/components/schemas/Receipt" } } } }
    Problem:
      description: A refusal or a failure
      content: { application/problem+json: { schema: { $ref: "#/components/schemas/Problem" } } }

  schemas:
    Target: { type: string, description: "A scale set's ARM id, or the image or scope of a campaign." }
    Scope: { type: string, description: "/subscriptions/ID, or /subscriptions/ID/resourceGroups/NAME" }
    Action: { enum: [apply, roll, delete, release, pause, resume, approve, cancel, rollback] }
    Disruption: { enum: [none, update, reimage, replace] }
    State:
      enum: [queued, running, paused, awaiting_approval, succeeded, failed, halted, cancelled, rolled_back, superseded]
    Standing: { enum: [pending, running, succeeded, failed, skipped, rolling_back, rolled_back] }

    Problem:
      type: object
      required: [type, title, status, detail]
      properties:
        type: { type: string, pattern: "^urn:rollset:problem:" }
        title: &text { type: string }
        status: &count { type: integer, minimum: 0 }
        detail: *text
        problems:
          type: array
          description: Each fault in the requests.
          items:
            type: object
            required: [field, line, column, message]
            properties: { field: *text, line: *count, column: *count, message: *text }
        stored:
          type: array
          description: The requests before the one that was refused. They run.
          items: { $ref: "#/components/schemas/Receipt" }
        sign_in: { enum: [token, entra] }
        allow: { type: string, description: The methods that the route takes. }

    Me:
      type: object
      required: [actor, actor_verified, roles, sign_in, allowed_actions, version]
      properties:
        actor: *maybe
        actor_verified: &flag { type: boolean }
        roles: { type: array, items: { enum: [Reader, Operator, Approver] } }
        sign_in: { enum: [token, entra] }
        allowed_actions: &lines { type: array, items: { type: string } }
        version: *text

    Checkup:
      type: object
      required: [healthy, checks]
      properties:
        healthy: *flag
        checks:
          type: array
          items:
            type: object
            required: [check, outcome, detail, cure]
            properties: { check: *text, outcome: { enum: [ok, warning, failed] }, detail: *text, cure: *maybe }

    Receipt:
      type: object
      required: [target, request_id, run_id, outcome]
      properties:
        target: { $ref: "#/components/schemas/Target" }
        request_id: *text
        run_id: { type: string, description: "The run that it made, joined or steered." }
        outcome: { enum: [accepted, known], description: "`known` if it was here already." }
    Receipts:
      type: object
      required: [items]
      properties: { items: { type: array, items: { $ref: "#/components/schemas/Receipt" } } }

    Changes:
      type: array
      items:
        type: object
        required: [field, old, new, disruption]
        properties: { field: *text, old: *maybe, new: *maybe, disruption: { $ref: "#/components/schemas/Disruption" } }
    Tally:
      type: object
      required: [total, updated, in_progress, pending, failed, skipped, gone, exceptions]
      properties:
        total: *count
        updated: *count
        in_progress: *count
        pending: *count
        failed: *count
        skipped: *count
        gone: *count
        exceptions:
          type: array
          items:
            type: object
            required: [verdict, reason, instances]
            properties: { verdict: { enum: [failed, skipped] }, reason: *text, instances: *lines }
    Run:
      type: object
      required: [id, request_id, action, state, reason, waiting_for, waiting_until, instances, changes, warnings]
      properties:
        id: *text
        request_id: *text
        action: { $ref: "#/components/schemas/Action" }
        note: *maybe
        state: { $ref: "#/components/schemas/State" }
        reason: *maybe
        waiting_for: *maybe
        waiting_until: &when { type: [string, "null"], format: date-time }
        started_at: *when
        ended_at: *when
        instances: { $ref: "#/components/schemas/Tally" }
        changes: { $ref: "#/components/schemas/Changes" }
        warnings: *lines
    Status:
      type: object
      required: [target, run, queued, outputs, drift]
      properties:
        target: *text
        run: { $ref: "#/components/schemas/Run" }
        queued: { type: array, items: { $ref: "#/components/schemas/Run" } }
        outputs:
          type: object
          description: What Azure assigned. A group of VMs has its Terraform module's outputs too.
          additionalProperties: true
          properties: { id: *maybe, unique_id: *maybe, principal_id: *maybe }
        drift: { oneOf: [$ref: "#/components/schemas/Drift", type: "null"] }
    Campaign:
      type: object
      required: [target, image, run, sets]
      properties:
        target: *text
        image: *maybe
        run: { $ref: "#/components/schemas/Run" }
        sets:
          type: array
          items:
            type: object
            required: [target, wave, state, reason, run_id]
            properties:
              { target: *text, wave: *count, state: { $ref: "#/components/schemas/Standing" }, reason: *maybe, run_id: *maybe }
    Glance:
      type: object
      required: [target, name, resource_group, image, run_id, action, state, instances, queued, drifted, drift, wave, campaign]
      properties:
        target: *text
        name: *text
        resource_group: *text
        image: *maybe
        run_id: *text
        action: { $ref: "#/components/schemas/Action" }
        state: { $ref: "#/components/schemas/State" }
        reason: *maybe
        waiting_for: *maybe
        instances: { $ref: "#/components/schemas/Tally", description: Its `exceptions` are left empty. }
        queued: *count
        started_at: *when
        ended_at: *when
        drifted: { type: [boolean, "null"], description: Null until a scheduled check has been made since the last run. }
        drift: *lines
        wave: { type: [integer, "null"] }
        campaign:
          type: [object, "null"]
          required: [target, wave, state]
          properties: { target: *text, wave: *count, state: { $ref: "#/components/schemas/Standing" } }
    Roster:
      type: object
      required: [target, run_id, listed_at, items]
      properties:
        target: *text
        run_id: *maybe
        listed_at: &time { type: string, format: date-time }
        items:
          type: array
          items:
            type: object
            required: [id, zone, health, power, image, version, stale, protected, stage, reason]
            properties:
              id: *text
              zone: *maybe
              health: { enum: [healthy, unhealthy, initializing, unknown, null] }
              power: { enum: [running, unsettled, stopped, deallocated] }
              image: *maybe
              version: *maybe
              stale: *flag
              protected: *flag
              stage: { enum: [current, pending, draining, updating, reimaging, recovering, done, failed, skipped] }
              reason: *maybe
    HistoryRow:
      type: object
      required: [time, target, run_id, request_id, source, actor, actor_verified, action, note, event, state, detail, changes]
      properties:
        time: *time
        target: *maybe
        run_id: *maybe
        request_id: *text
        source: { enum: [cli, api, service_bus, event_grid, timer] }
        actor: *maybe
        actor_verified: *flag
        action: { oneOf: [$ref: "#/components/schemas/Action", type: "null"] }
        note: *maybe
        event: { enum: [accepted, refused, started, planned, reimage_repeated, held, rolling_back, drifted, ended] }
        state: { oneOf: [$ref: "#/components/schemas/State", type: "null"] }
        detail: *maybe
        changes: { $ref: "#/components/schemas/Changes" }
    Drift:
      type: object
      required: [target, checked_at, drifted, deleted, fields, stale, other_images, skipped, error, notes]
      properties:
        target: *text
        checked_at: *time
        drifted: *flag
        deleted: *flag
        fields:
          type: array
          items: { type: object, required: [field, wanted, found], properties: { field: *text, wanted: *maybe, found: *maybe } }
        stale: *lines
        other_images: { type: object, additionalProperties: *lines }
        skipped: *maybe
        error: *maybe
        notes: *lines
    LiveSet:
      type: object
      required: [id, name, image, instances, stale, health_source, owner]
      properties:
        id: *text
        name: *text
        image: *maybe
        instances: *count
        stale: *count
        health_source: { enum: [extension, probe, none] }
        owner: *maybe
    Export:
      type: object
      required: [request, warnings]
      properties: { request: { type: object }, warnings: *lines }

    Plan:
      type: object
      description: Of a request that is about the model or the instances.
      required: [target, kind, changes, notes, refusals, disruption, adopts, instances]
      properties:
        target: *text
        kind: { enum: [create, update, replace, unchanged] }
        changes: { $ref: "#/components/schemas/Changes" }
        notes: *lines
        refusals: *lines
        disruption: { $ref: "#/components/schemas/Disruption" }
        adopts: *flag
        instances:
          type: object
          required: [total, update, reimage, delete, skip]
          properties: { total: *count, update: *count, reimage: *count, replace: *count, delete: *count, skip: *count }
    Outlook:
      type: object
      description: Of a `delete`, a `release` or a control.
      required: [target, action, has_work, refusal]
      properties: { target: *text, action: { $ref: "#/components/schemas/Action" }, has_work: *flag, refusal: *maybe, details: *lines }
    Plans:
      type: object
      required: [items]
      properties:
        items:
          type: array
          items:
            oneOf:
              - $ref: "#/components/schemas/Plan"
              - $ref: "#/components/schemas/Outlook"
              - $ref: "#/components/schemas/Campaign"

    FleetPage:
      type: object
      required: &paged [items, next, unreadable]
      properties:
        items: { type: array, items: { $ref: "#/components/schemas/Glance" } }
        next: &next { type: [string, "null"], description: Pass it as `after` for the next page. Null on the last. }
        unreadable: &unreadable
          { type: array, items: { type: string }, description: "On the first page, the documents that could not be read." }
    StatusPage:
      type: object
      required: *paged
      properties: { items: { type: array, items: { $ref: "#/components/schemas/Status" } }, next: *next, unreadable: *unreadable }
    CampaignPage:
      type: object
      required: *paged
      properties: { items: { type: array, items: { $ref: "#/components/schemas/Campaign" } }, next: *next, unreadable: *unreadable }
    HistoryPage:
      type: object
      required: *paged
      properties: { items: { type: array, items: { $ref: "#/components/schemas/HistoryRow" } }, next: *next, unreadable: *unreadable }
    DriftPage:
      type: object
      required: *paged
      properties: { items: { type: array, items: { $ref: "#/components/schemas/Drift" } }, next: *next, unreadable: *unreadable }
    LiveSetPage:
      type: object
      required: *paged
      properties: { items: { type: array, items: { $ref: "#/components/schemas/LiveSet" } }, next: *next, unreadable: *unreadable }
