param name string
param location string
param principalId string
param actionGroupId string

var roles = loadJsonContent('built-in-roles.json')
var names = ['deployments', 'steps']

// The app takes from both queues, and sends only wake-ups.
var grants = [
  { queue: 0, role: roles.serviceBusDataReceiver }
  { queue: 1, role: roles.serviceBusDataReceiver }
  { queue: 1, role: roles.serviceBusDataSender }
]

resource bus 'Microsoft.ServiceBus/namespaces@2022-10-01-preview' = {
  name: name
  location: location
  // Basic has no duplicate detection.
  sku: { name: 'Standard', tier: 'Standard' }
  properties: { disableLocalAuth: true, minimumTlsVersion: '1.2' }
}

resource queues 'Microsoft.ServiceBus/namespaces/queues@2022-10-01-preview' = [
  for queue in names: {
    parent: bus
    name: queue
    properties: {
      requiresDuplicateDetection: true
      duplicateDetectionHistoryTimeWindow: 'PT10M'
      // The broker redelivers at once, so the default of 10 is spent in an outage of a minute or two.
      maxDeliveryCount: 100
      // The host renews it while a function runs, so this is only how long a dead worker keeps a message.
      lockDuration: 'PT1M'
    }
  }
]

resource assignments 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for grant in grants: {
    name: guid(queues[grant.queue].id, principalId, grant.role)
    scope: queues[grant.queue]
    properties: {
      principalId: principalId
      principalType: 'ServicePrincipal'
      roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', grant.role)
    }
  }
]

// To scale on a queue, the host counts its messages. Without this role it peeks at the first few, which may all be
// wake-ups for later, and leaves the app asleep.
resource mayCount 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  name: guid(bus.id, principalId, roles.reader)
  scope: bus
  properties: {
    principalId: principalId
    principalType: 'ServicePrincipal'
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', roles.reader)
  }
}

module alert 'metric-alert.bicep' = {
  name: 'rollset-dead-letters'
  dependsOn: [queues]
  params: {
    name: '${name}-dead-letters'
    summary: 'Service Bus has given up on a message. See "Dead letters" in docs/deployment.md.'
    resourceId: bus.id
    metric: 'DeadletteredMessages'
    aggregation: 'Maximum'
    dimension: { name: 'EntityName', values: names }
    actionGroupId: actionGroupId
  }
}

output endpoint string = bus.properties.serviceBusEndpoint
output host string = split(split(bus.properties.serviceBusEndpoint, '/')[2], ':')[0]
