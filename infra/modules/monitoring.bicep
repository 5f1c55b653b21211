param name string
param location string
param principalId string
param emails array

var publisher = loadJsonContent('built-in-roles.json').monitoringMetricsPublisher

// Each line that the handler logs is the `message` of a trace.
var alerts = [
  {
    name: 'halted'
    summary: 'A run has halted or failed. See "A run has halted" in docs/troubleshooting.md.'
    query: '''
      traces
      | extend line = parse_json(message)
      | where tostring(line.event) in ("ended")
      | where tostring(line.state) in ("halted", "failed")
      | project timestamp, target = tostring(line.span.target), reason = tostring(line.message)
      '''
    operator: 'GreaterThan'
    threshold: 0
    // One alert for each set, so that a second halt is not hidden by the first.
    dimensions: [{ name: 'target', operator: 'Include', values: ['*'] }]
  }
  {
    name: 'errors'
    summary: 'The handler keeps failing. See "Runs do not move" in docs/troubleshooting.md.'
    query: '''
      traces
      | extend line = parse_json(message)
      | where tostring(line.level) in ("ERROR")
      '''
    operator: 'GreaterThan'
    threshold: 5
    dimensions: []
  }
  {
    name: 'overdue'
    summary: 'Runs are not being woken on time. See "Runs do not move" in docs/troubleshooting.md.'
    query: '''
      traces
      | extend line = parse_json(message)
      | where tostring(line.event) in ("overdue")
      '''
    operator: 'GreaterThan'
    threshold: 5
    dimensions: []
  }
  {
    // A handler that cannot start logs nothing.
    name: 'silent'
    summary: 'The sweep, which runs every minute, has stopped. See "Runs do not move" in docs/troubleshooting.md.'
    query: 'requests | where name == "sweep" and tostring(success) =~ "true"'
    operator: 'LessThan'
    threshold: 1
    dimensions: []
  }
]

resource workspace 'Microsoft.OperationalInsights/workspaces@2022-10-01' = {
  name: name
  location: location
  properties: { sku: { name: 'PerGB2018' }, features: { disableLocalAuth: true } }
}

resource insights 'Microsoft.Insights/components@2020-02-02' = {
  name: name
  location: location
  kind: 'web'
  properties: { Application_Type: 'web', WorkspaceResourceId: workspace.id, DisableLocalAuth: true }
}

resource mayPublish 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  name: guid(insights.id, principalId, publisher)
  scope: insights
  properties: {
    principalId: principalId
    principalType: 'ServicePrincipal'
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', publisher)
  }
}

resource onCall 'Microsoft.Insights/actionGroups@2023-01-01' = {
  name: name
  location: 'global'
  properties: {
    enabled: true
    groupShortName: 'rollset'
    emailReceivers: map(emails, email => { name: uniqueString(email), emailAddress: email, useCommonAlertSchema: true })
  }
}

resource rules 'Microsoft.Insights/scheduledQueryRules@2022-06-15' = [
  for alert in alerts: {
    name: '${name}-${alert.name}'
    location: location
    properties: {
      description: alert.summary
      enabled: true
      severity: 1
      scopes: [insights.id]
      evaluationFrequency: 'PT5M'
      // Longer than that, because a line can take minutes to be ingested.
      windowSize: 'PT15M'
      autoMitigate: true
      // A new workspace has no tables yet to check the query against.
      skipQueryValidation: true
      criteria: {
        allOf: [
          {
            query: alert.query
            timeAggregation: 'Count'
            operator: alert.operator
            threshold: alert.threshold
            dimensions: alert.dimensions
          }
        ]
      }
      actions: { actionGroups: [onCall.id] }
    }
  }
]

output insightsName string = insights.name
output actionGroupId string = onCall.id
