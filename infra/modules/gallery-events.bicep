param rollset object
param topicName string

// Galleries are no source of events, so this hears every write in their resource group.
resource topic 'Microsoft.EventGrid/systemTopics@2022-06-15' = {
  name: topicName
  location: 'global'
  identity: { type: 'SystemAssigned' }
  properties: { source: resourceGroup().id, topicType: 'Microsoft.Resources.ResourceGroups' }
}

var app = split(rollset.appId, '/')
var account = split(rollset.deadLetterAccountId, '/')

module mayDeadLetter 'grant-storage.bicep' = {
  name: 'rollset-dead-events-${uniqueString(resourceGroup().id)}'
  scope: resourceGroup(account[2], account[4])
  params: { name: last(account), principalId: topic.identity.principalId, roles: ['storageBlobDataContributor'] }
}

resource versions 'Microsoft.EventGrid/systemTopics/eventSubscriptions@2022-06-15' = {
  parent: topic
  name: rollset.name
  dependsOn: [mayDeadLetter]
  properties: {
    eventDeliverySchema: 'EventGridSchema'
    destination: {
      endpointType: 'AzureFunction'
      properties: {
        resourceId: resourceId(app[2], app[4], 'Microsoft.Web/sites/functions', last(app), 'image_published')
        maxEventsPerBatch: 1
      }
    }
    filter: {
      includedEventTypes: ['Microsoft.Resources.ResourceWriteSuccess']
      // All must hold, in any case of letters. They go by the id, which is all that the handler reads.
      advancedFilters: map(['/providers/Microsoft.Compute/galleries/', '/images/', '/versions/'], part => {
        operatorType: 'StringContains'
        key: 'subject'
        values: [part]
      })
    }
    retryPolicy: { maxDeliveryAttempts: 30, eventTimeToLiveInMinutes: 1440 }
    deadLetterWithResourceIdentity: {
      identity: { type: 'SystemAssigned' }
      deadLetterDestination: {
        endpointType: 'StorageBlob'
        properties: { resourceId: rollset.deadLetterAccountId, blobContainerName: rollset.deadLetterContainer }
      }
    }
  }
}

module alert 'metric-alert.bicep' = {
  name: '${rollset.name}-dead-events'
  params: {
    name: '${rollset.name}-dead-events'
    summary: 'An image event could not be delivered. See "Dead letters" in docs/deployment.md.'
    resourceId: topic.id
    metric: 'DeadLetteredCount'
    aggregation: 'Total'
    dimension: { name: 'EventSubscriptionName', values: [versions.name] }
    actionGroupId: rollset.actionGroupId
  }
}
